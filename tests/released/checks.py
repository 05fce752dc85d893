"""What the tests of stored state have in common."""

from tests.released.private import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


def answer(rig, *arguments, code=0):
    done = rig.runner(*arguments, "--json")
    assert done.code == code, done
    return done.json


def only_run(rig):
    [record] = answer(rig, "ls", "--all")
    return record


def saved(rig, record, name):
    """A file's text on the run's branch."""
    return rig.git("show", f"{record['branch']}:{name}", cwd=record["repo"])


def assert_nothing_is_left(rig):
    assert answer(rig, "diagnose") == []
    assert answer(rig, "auth", "status")["owner"] is None
    assert list(rig.state.glob("private/*")) == []
    assert "locked" not in rig.git("worktree", "list", "--porcelain").split()
    files = [path for root in (rig.state, rig.repo) for path in root.rglob("*") if path.is_file()]
    assert [path for path in files if holds_login(rig, path.read_bytes())] == []
    assert not holds_login(rig, rig.git("log", "--all", "--patch").encode())


def holds_login(rig, data):
    return any(token.encode() in data for token in rig.tokens)
