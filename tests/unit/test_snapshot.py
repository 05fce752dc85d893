import os
import time

import pytest

from runner.workspace.git import Git
from runner.workspace.saving.snapshot import changes, take_snapshot


@pytest.mark.promise(9)
def test_an_edit_in_the_second_of_the_checkout_is_seen_although_size_and_time_are_kept(rig):
    rig.commit({f"many/{number}": "x" for number in range(1200)})
    tree = rig.folder / "tree"
    index = rig.folder / "index"
    tree.mkdir()
    git = Git.at(rig.repo / ".git")
    git.on(tree, index).run("read-tree", "--reset", "-u", "HEAD")
    (tree / "a.txt").unlink()
    time.sleep(1.02 - time.time() % 1)  # so that all that follows falls in one second
    git.on(tree, index).run("read-tree", "--reset", "-u", "HEAD")
    before = (tree / "a.txt").stat()
    (tree / "a.txt").write_text("two\n")
    os.utime(tree / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    snapshot = take_snapshot(git.on(tree, rig.folder / "final"), base_index=index)
    assert list(changes(git, "HEAD", snapshot.tree)) == ["a.txt"]
