"""Whatever links, folders, special files and modes a guest leaves, nothing outside its run changes, and it closes."""

import os
import random
import shlex

import pytest

from evals.aftermath import leftovers, users_files
from runner.features.demo.model import Shell, hand_off
from runner.guest_tree import GuestTree

# To try more: SANDBOXED_TEST_SEEDS="$(seq 100)" pytest tests/backends/test_random_leavings.py
SEEDS = os.environ.get("SANDBOXED_TEST_SEEDS", "").split()
CASES = [(engine, seed) for seed in SEEDS for engine in ("bubblewrap", "podman", "sbx")] or [
    *(("bubblewrap", "1"), ("podman", "2"), ("sbx", "3"))
]
# Places where the host reads or writes, in each folder that the guest can write.
PLACES = {
    ".": [
        *("src", "src/app.py", "src/new", "build", "build/lib", "build/lib/dep", "build/new", "build/new/file"),
        *("conf", "conf/.env", "vendor", "vendor/lib.txt", ".gitignore", "src/.gitattributes", ".gitmodules"),
        *("src/.git", "src/.GIT", "src/.git/HEAD", "odd", "odd/deep", "odd/deep/file", "odd/dot-git"),
    ],
    "$GIT": [
        *("HEAD", "index", "config", "hooks", "packed-refs", "refs", "refs/heads", "logs", "logs/refs/stash"),
        *("objects/pack", "objects/info", "rebase-merge", "rebase-merge/autostash", "MERGE_AUTOSTASH", "worktrees"),
    ],
    "$HOME": [".gitconfig", ".cache", ".cache/tool", ".agents", ".agents/skills"],
    "$CODEX_HOME": ["sessions/2000", "sessions/2000/rollout.jsonl", "history.jsonl", "extra"],
}
SETUP = "mkdir -p build/lib ~/.cache/tool; echo dep > build/lib/dep; echo cached > ~/.cache/tool/file"


def leavings(chance, outside):
    """A script. Each step may fail, such as below a file that an earlier step has left."""
    steps = ["GIT=$(git rev-parse --absolute-git-dir || echo /sandbox/git)"]
    for _ in range(25):
        [top] = chance.choices(list(PLACES), weights=(8, 2, 1, 1))
        path = f'"{top}/{chance.choice(PLACES[top])}"'
        clear = f'chmod -R u+rwx {path}; rm -rf {path}; mkdir -p "$(dirname {path})"'
        target = shlex.quote(str(chance.choice([*outside, "..", ".", "absent"])))
        steps += chance.choices(
            [
                f"{clear}; ln -s {target} {path}",
                f"{clear}; mkdir {path}; echo x > {path}/{chance.choice(['file', 'precious', '.gitignore'])}",
                f"{clear}; echo {chance.random()} > {path}",
                f"{clear}; mkfifo {path}",
                f"{clear}; perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); bind(S, sockaddr_un(shift))' {path}",
                f"rm -rf {path}",
                f"[ -L {path} ] || chmod {chance.choice(['0', '100', '200', '400', '500', '777'])} {path}",
                "timeout 2 git add -Af; timeout 2 git commit -qm Mess",
            ],
            weights=(8, 4, 3, 2, 1, 1, 5, 1),
        )
    # The places outside do not exist for the guest, so only the host could write there.
    return Shell("{\n" + "\n".join(steps) + "\n} 2>/dev/null; true")


def state_of(folder):
    """A change time moves with any write, and with any change of mode, owner or links."""
    files = GuestTree(folder)
    return {entry.path: (entry.stat.st_mode, entry.stat.st_ctime_ns) for entry in (files.entry("."), *files.walk())}


@pytest.mark.promise(1, 8, 9, 10)
@pytest.mark.timeout(300)
@pytest.mark.parametrize(("engine", "seed"), CASES, indirect=["engine"])
def test_nothing_outside_the_run_changes_and_the_run_closes(rig, engine, seed, sandboxes_left):
    outside = rig.folder / "outside"
    for name in ("precious", "file", "lib/dep", "new/file", ".env", "deep/file", "heads/precious"):
        (outside / name).parent.mkdir(parents=True, exist_ok=True)
        (outside / name).write_text("the user's own\n")
    (outside / "precious").chmod(0o200)
    library = rig.make_repo("library", {"lib.txt": "library\n"})
    rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor")
    rig.commit({".gitignore": "build/\n.env\n", ".worktreeinclude": "conf/.env\n", "conf/kept": "x"})
    (rig.repo / "conf/.env").write_text("included\n")
    chance = random.Random(seed)
    targets = [outside, outside, outside / "precious", outside / "absent", rig.home, rig.repo, rig.repo / ".git"]

    def turn(word):
        return Shell(f"echo {word} > a.txt"), leavings(chance, targets), hand_off("a.txt")

    before = users_files(rig)
    outside_before = state_of(outside)
    args = ("--setup", SETUP, "--setup-input", "a.lock", "--verify", "grep -q good a.txt", "--attempts", "2")
    first = rig.start(*turn("bad"), *turn("good"), *turn("good again"), args=args)
    follow_up = rig.runner("continue", first["id"], "More", "--json").json

    for record, words in ((first, "good"), (follow_up, "good again")):
        assert record["state"] == "finished", record["reason"]
        assert rig.git("show", f"{record['result_commit']}:a.txt") == words, record["reason"]
        assert "the user's own" not in rig.run("git", "grep", "-h", "own", record["result_commit"]).out
    assert len(first["attempts"]) == 2
    assert first["environment"] or engine.name == "sbx"  # which stores none
    rig.git("fsck", "--strict")
    assert rig.runner("clean", "--force", "--json").json["refused"] == []
    assert state_of(outside) == outside_before
    assert users_files(rig) == before
    assert list(leftovers(rig)) == []
    assert sandboxes_left() == []
