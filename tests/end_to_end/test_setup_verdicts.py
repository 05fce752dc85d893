"""A stored environment never changes a verdict."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.rig import rigged
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

pytestmark = pytest.mark.promise(7)

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
INPUTS = ("--setup-input", "src/app.py")
LARGE = "mkdir -p build/lib && (cd build/lib && touch $(seq 300))"


def set_up_for_checks(record):
    return any("verify-setup" in ran["log"] for ran in record["setup"])


def test_a_file_that_setup_hard_links_is_taken_from_the_result(rig):
    checks = ("--verify", "grep one build/a.txt", "--verify", "grep two build/a.txt")
    record = rig.start(*EDIT, args=("--setup", "mkdir build; cp -al a.txt build/", *checks))
    finds_the_base, finds_the_result = record["checks"]
    assert record["outcome"] == "checks_failed"
    assert not finds_the_base["passed"]
    assert finds_the_result["passed"]


def test_a_new_file_that_setup_only_looks_for_is_seen_in_the_result(rig):
    args = ("--setup", "test ! -f src/post.sh", "--verify", "true")
    assert rig.start(Shell("touch src/post.sh"), hand_off(), args=args)["outcome"] == "setup_failed"


def test_without_inputs_a_new_tag_or_a_commit_of_the_same_tree_renews_the_environment(rig):
    def is_reused():
        record = rig.runner("prepare", "--trusted", "--json", "--setup", "git describe --always").json
        return record["environment"]["reused"]

    assert not is_reused()
    assert is_reused()
    rig.git("tag", "v1")
    assert not is_reused()
    rig.commit({})
    assert not is_reused()


def test_without_inputs_even_an_unchanged_result_is_set_up_again(rig):
    mounted = rig.folder / "data"
    mounted.mkdir()
    (mounted / "value").write_text("good")
    args = ("--ro", mounted, "--setup", f"mkdir build; cp {mounted}/value build/")
    assert rig.runner("prepare", "--trusted", *args).code == 0
    (mounted / "value").write_text("bad")
    record = rig.start(hand_off(), args=(*args, "--allow-empty", "--verify", "grep good build/value"))
    assert record["outcome"] == "checks_failed"


def test_inputs_carry_an_environment_to_later_commits_and_their_checks(rig):
    args = ("--setup", f"{LARGE} && touch build/stamp", *INPUTS)
    assert rig.runner("prepare", "--trusted", *args).code == 0
    rig.commit({"later.txt": ""})
    as_after_a_new_setup = [
        "test build/stamp -nt src/app.py",
        "git diff-index --quiet HEAD",
        'perl -e \'rename "build/lib", "build/moved" or die\'',
        "rm -r build",
    ]
    record = rig.start(*EDIT, args=(*args, *(f"--verify={check}" for check in as_after_a_new_setup)))
    assert record["outcome"] == "verified", record["reason"]
    assert record["setup"] == []
    assert record["environment"]["inputs"] == ["src/app.py"]
    assert "reused, also for the checks, by setup_inputs: src/app.py" in rig.runner("show", record["id"]).out
    assert list(leftovers(rig)) == []


def test_a_glob_that_matches_nothing_is_named_and_nothing_is_reused_by_the_others(rig):
    args = ("--setup", "mkdir build; cp a.txt build/", *INPUTS, "--setup-input", "a.text")
    record = rig.start(*EDIT, args=(*args, "--verify", "grep two build/a.txt"))
    assert record["outcome"] == "verified"
    assert record["environment"]["inputs"] == []
    assert any("no committed file matches a.text" in warning for warning in record["warnings"])


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("git tag made-by-set-up", "echo two > a.txt"),
        ("mkdir build; mkfifo build/pipe", "echo two > a.txt"),
        ("mkdir build; touch build/made", "touch build/mine; git add -f build/mine; git commit -qm Mine"),
        ("mkdir -p docs/build", "rm -r docs"),
        ("true", "echo fund=false > .npmrc"),
    ],
    ids=["git-tag", "fifo", "file-in-its-folder", "its-parent-removed", "new-tool-config"],
)
def test_inputs_do_not_spare_a_setup_whose_stored_work_would_differ(rig, setup, work):
    rig.commit({"docs/index.md": ""})
    record = rig.start(Shell(work), hand_off(), args=("--setup", setup, *INPUTS, "--verify", "true"))
    assert record["outcome"] == "verified"
    assert set_up_for_checks(record)


@pytest.mark.parametrize("flags", [(), INPUTS, ("--no-reuse-setup",)], ids=["default", "inputs", "fresh"])
def test_a_file_of_the_result_that_setup_rewrites_is_reported(rig, flags):
    rig.commit({"stamp.txt": "old\n"})
    args = ("--setup", "echo one > a.txt; echo new > stamp.txt", "--verify", "grep one a.txt", *flags)
    record = rig.start(*EDIT, args=args)
    assert record["outcome"] == "verified"
    assert {flag["path"]: flag["kind"] for flag in record["flagged_files"]} == {"a.txt": "rewritten_by_setup"}
    assert any(warning.endswith("set-up rewrote them: stamp.txt") for warning in record["warnings"])


def test_thousands_of_ignored_folders_and_files_take_no_mount_or_process_each(rig):
    rig.commit({".gitignore": "cache/\n*.o\n", **{f"pkg/{number}/a.c": "" for number in range(1100)}})
    spy = rig.folder / "bin/cp"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\ntouch {rig.folder}/copied-by-a-process\nexec /bin/cp "$@"\n')
    spy.chmod(0o755)
    setup = "mkdir $(printf '%s/cache ' pkg/*) && touch $(printf '%s/a.o ' pkg/*) $(printf '%s/cache/a ' pkg/*)"
    args = ("--setup", setup, *INPUTS, "--verify", "test $(ls pkg/*/a.o pkg/*/cache/a | wc -l) = 2200")
    record = rig.start(*EDIT, args=args, env={"PATH": f"{spy.parent}:{rig.env['PATH']}"})
    assert record["outcome"] == "verified"
    assert not set_up_for_checks(record)
    targets = [mount["target"] for box in record["sandboxes"] for mount in box["mounts"]]
    assert not any(target.startswith("/workspace/pkg") for target in targets)
    assert not (rig.folder / "copied-by-a-process").exists()


@pytest.mark.promise(8, 9)
@pytest.mark.parametrize("name", [".gitignore", "other"])
def test_a_link_that_one_attempt_leaves_in_a_stored_folder_leads_no_write_outside(rig, name):
    outside = rig.home / "outside"
    outside.mkdir()
    (outside / "old.txt").write_text("mine")
    first = Shell(f"ln -s {outside} build/{name}; echo wrong > a.txt")
    second = Shell(
        f"(cd build; rm {name}; mkdir {name}; echo guest | tee {name}/new.txt {name}/old.txt); echo two > a.txt"
    )
    args = ("--setup", LARGE, *INPUTS, "--verify", "grep two a.txt", "--attempts", "2")
    record = rig.start(first, hand_off("a.txt"), second, hand_off("a.txt"), args=args)
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "verified"]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"old.txt": "mine"}
    assert Path(record["kept_dir"], "ignored/build", name, "new.txt").read_text() == "guest\n"


def test_an_entry_in_the_released_format_is_never_used_and_is_cleaned(rig):
    args = ("prepare", "--trusted", "--json", "--setup", "mkdir build")
    rig.runner(*args)
    (entry,) = rig.state.glob("cache/environments/*")
    (entry / "environment.json").unlink()
    (entry / "manifest.json").write_text(json.dumps({"inputs": {}, "added": [], "ignored_folders": [], "changed": []}))
    shutil.copytree(entry, entry.with_name("0123456789abcdef-01234567"))
    assert not rig.runner(*args).json["environment"]["reused"]
    assert rig.runner("clean").code == 0
    assert not any(rig.state.glob("cache/environments/*"))


def test_a_repository_keeps_only_its_most_lately_used_environments(rig):
    for number in (1, 2, 3, 4, 1, 5):
        rig.runner("prepare", "--trusted", "--setup", f"touch ~/{number}")
    assert {path.name for path in rig.state.glob("cache/environments/*/home/[0-9]")} == {"1", "3", "4", "5"}


def test_a_prepare_that_is_killed_in_setup_stores_nothing(rig):
    setup = "mkdir -p ~/.cache/pip/http && touch ~/.cache/pip/http/half ready && sleep 60"
    child = rig.spawn("prepare", "--trusted", "--setup", setup)
    assert wait_until(lambda: any(rig.state.glob("private/*/*/workspace/ready")), 90)
    child.kill()
    child.wait()
    rig.runner("recover", "last")
    assert not any(rig.state.glob("cache/*/*"))
    assert list(leftovers(rig)) == []


def test_an_entry_is_on_disk_before_it_has_its_name(disk):
    with rigged(under=disk.folder) as rig:
        setup = "mkdir -p build ~/.cache/pip/http && echo whole | tee build/dep ~/.cache/pip/http/dep"
        # Copy the disk as soon as a name lasts, before any later step can sync the files by the way.
        program = (
            "import subprocess, sys; from runner.cli import main; from runner.store import cache_entries as module\n"
            "sync = module.sync_folder\n"
            f"copy = ['cp', '--sparse=always', '{disk.image}', '{disk.image}.cut']\n"
            "module.sync_folder = lambda folder: (sync(folder), subprocess.run(copy, check=True))\n"
            "sys.exit(main())"
        )
        assert rig.run(sys.executable, "-P", "-c", program, "prepare", "--trusted", "--setup", setup).code == 0
        disk.boot_from(Path(f"{disk.image}.cut"))
        assert [path.read_text() for path in rig.state.glob("cache/environments/*/files/build/dep")] == ["whole\n"]
        assert [path.read_text() for path in rig.state.glob("cache/downloads/*/.cache/pip/http/dep")] == ["whole\n"]


def test_a_file_that_setup_clones_on_btrfs_is_taken_from_the_result(btrfs):
    with rigged(under=btrfs) as rig:
        rig.commit({"a.txt": "one\n" * 5000})
        args = ("--setup", "mkdir build; cp --reflink=auto a.txt build/", "--verify", "grep one build/a.txt")
        assert rig.start(*EDIT, args=args)["outcome"] == "checks_failed"


@pytest.fixture
def btrfs(disk):
    if not shutil.which("mkfs.btrfs"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("btrfs-progs is not installed")
    image = disk.image.with_name("btrfs.img")
    for command in (["truncate", "-s", "700m"], ["mkfs.btrfs", "-q"]):
        subprocess.run([*command, image], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, disk.folder], check=True)
    yield disk.folder
    subprocess.run(["umount", "--lazy", disk.folder], check=True)
