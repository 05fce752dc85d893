"""What the back ends' host sides do with files that a guest has left."""

import contextlib
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from runner.errors import RunnerError
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.sandbox import disk
from runner.sandbox.e2b import transfer
from runner.sandbox.mounts import refuse_links, write_secret
from runner.sandbox.protocol import Limits, Mount, Spec
from runner.sandbox.sbx.layout import Layout
from runner.snippets.files import collect
from runner.units import MIB

pytestmark = pytest.mark.promise(8)
PAST_PATH_MAX = "/".join(["d" * 200] * 25)
NOBODY = 65534


@pytest.fixture
def folder():
    """Owned by an ordinary user, whom the test acts as, since modes do not bind root."""
    with contextlib.ExitStack() as stack:
        if not os.geteuid():
            os.seteuid(NOBODY)
            stack.callback(os.seteuid, 0)
        made = Path(tempfile.mkdtemp(dir="/tmp")).resolve()
        stack.callback(remove_tree, made)
        yield made


@pytest.fixture
def tree(folder):
    return GuestTree(private_folder(folder / "tree"))


def spec_of(tree, *mounts):
    return Spec("test", tree.root.parent, Mount(tree.root, "/w", writable=True), mounts, Limits(memory=MIB))


@pytest.mark.parametrize("nested", ["source", "target"])
def test_a_closed_folder_cannot_hide_a_link_on_the_way_to_a_mount(tree, folder, nested):
    tree.make_link("closed/link", str(folder))
    (tree.root / "closed").chmod(0)
    mounts = {"source": Mount(tree.root / "closed/link", "/m"), "target": Mount(folder, "/w/closed/link/m")}
    with pytest.raises(RunnerError, match="cannot be checked for links"):
        refuse_links(spec_of(tree, mounts[nested]))


def test_a_link_on_the_way_to_a_mount_is_refused(tree, folder):
    tree.make_link("sub/link", str(folder))
    refuse_links(spec_of(tree, Mount(folder, "/w/sub/absent/m")))
    with pytest.raises(RunnerError, match="a link is in the way"):
        refuse_links(spec_of(tree, Mount(folder, "/w/sub/link/m")))


def test_a_link_that_was_left_in_an_overlay_is_refused_too(tree, folder):
    tree.make_link("upper/.agents", str(folder))
    home = Mount(private_folder(folder / "stored"), "/home/guest", writable=True, scratch=tree.root)
    with pytest.raises(RunnerError, match="a link is in the way"):
        refuse_links(spec_of(tree, home, Mount(folder, "/home/guest/.agents/skills/one")))


@pytest.mark.promise(3)
@pytest.mark.parametrize("left", ["auth.json", ".auth.json.tmp", ".runner-draft.tmp"])
def test_the_logins_copy_is_written_whatever_was_left_in_its_folder(tree, left):
    tree.write(f"{left}/file", b"")
    tree.root.chmod(0)
    write_secret(spec_of(tree, Mount(tree.root, "/codex", writable=True)), "/codex/auth.json", b"made up")
    assert tree.read("auth.json", 100) == b"made up"
    assert tree.entry("auth.json").stat.st_mode & 0o777 == 0o600


def test_the_logins_copy_is_not_written_through_a_folder_that_became_a_link(tree, folder):
    tree.make_link("codex", str(private_folder(folder / "outside")))
    with pytest.raises(NotADirectoryError):
        write_secret(spec_of(tree, Mount(tree.root / "codex", "/codex", writable=True)), "/codex/auth.json", b"made up")
    assert os.listdir(folder / "outside") == []


def test_sbx_puts_a_pinned_file_back_into_a_folder_that_was_removed(tree):
    tree.root.chmod(0)
    Layout(Mount(tree.root, "/w", writable=True), pinned={"sub/.git": b"pointer"}).put_back()
    assert tree.read("sub/.git", 100) == b"pointer"


def test_sbx_puts_nothing_back_through_a_link(tree, folder):
    tree.make_link("sub", str(private_folder(folder / "outside")))
    Layout(Mount(tree.root, "/w", writable=True), pinned={"sub/.git": b"pointer"}).put_back()
    assert os.listdir(folder / "outside") == []


def test_the_meter_counts_files_past_path_max_and_not_the_disks_free_space(tree, monkeypatch):
    monkeypatch.setattr(disk._Meter, "_free", lambda _: 0)
    meter = disk._Meter(spec_of(tree), MIB, None)
    tree.write(f"{PAST_PATH_MAX}/big", os.urandom(MIB))
    assert meter.is_over(running=True)


@pytest.mark.parametrize("path", ["closed", "/".join(["d" * 200] * 100)], ids=["closed", "endless"])
def test_the_meter_goes_by_free_space_for_a_folder_that_it_does_not_enter(tree, monkeypatch, path):
    free = iter([2 * MIB, 0])
    monkeypatch.setattr(disk._Meter, "_free", lambda _: next(free))
    meter = disk._Meter(spec_of(tree), MIB, None)
    tree.make_folder(path)
    if path == "closed":
        (tree.root / path).chmod(0)
    mode = tree.entry(path).stat.st_mode
    assert meter.is_over(running=True)
    assert tree.entry(path).stat.st_mode == mode


def test_e2b_carries_a_file_past_path_max_there_and_back(tree, folder):
    tree.write(f"{PAST_PATH_MAX}/file", b"deep")
    archive = io.BytesIO()
    transfer.pack([Mount(tree.root, "/w", writable=True)], archive)
    back = GuestTree(private_folder(folder / "back"))
    assert transfer.unpack(archive, [Mount(back.root, "/w", writable=True)], MIB)
    assert back.read(f"{PAST_PATH_MAX}/file", 100) == b"deep"


def test_one_name_in_an_archive_makes_no_chain_of_folders(tree):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(f"w/{PAST_PATH_MAX}/file"))
    transfer.unpack(io.BytesIO(stream.getvalue()), [Mount(tree.root, "/w", writable=True)], MIB)
    assert list(tree.walk()) == []


def test_a_snippets_files_past_path_max_are_named_in_a_warning(tree, folder):
    tree.write(f"{PAST_PATH_MAX}/file", b"deep")
    tree.write("near", b"")
    copied, warnings = collect(tree.root, folder / "out", ["snippet.sh"], MIB)
    assert copied == ["near"]
    assert "its path is too long" in "".join(warnings)
