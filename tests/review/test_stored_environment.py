"""What set-up did to a checkout, stored and laid over a new one."""

import stat

from runner.workspace.git import Git
from runner.workspace.setup_cache import environments
from runner.workspace.setup_cache.setup_inputs import CommitFiles


def test_permissions_that_set_up_gave_a_tracked_file_are_kept(rig):
    def checkout(name):
        git = Git.at(rig.repo / ".git").on(rig.folder / name, rig.folder / f"{name}.index")
        git.cwd.mkdir()
        git.run("read-tree", "--reset", "-u", "HEAD")
        return git

    first = checkout("first")
    (first.cwd / "a.txt").chmod(0o600)
    stored = rig.folder / "stored"
    home = rig.folder / "guest-home"
    stored.mkdir()
    home.mkdir()
    written = CommitFiles.of(first, "HEAD").entries
    manifest = environments.store(
        stored, first, home, changed=[], written=written, inputs=[], checked_out_at=0, is_whole=True
    )

    second = checkout("second")
    environments.Environment(stored, manifest).restore_files(second.cwd)

    assert stat.S_IMODE((second.cwd / "a.txt").stat().st_mode) == 0o600
