"""What the real Claude Code cannot be made to do, from a script that stands in for it."""

import json

import pytest

from evals.faults import PROGRAM
from evals.rig import ANTHROPIC_KEY, ROOT

HANDOFF = {"run_id": "%s", "status": "done", "summary": "Done.", "changed_files": ["a.txt"]}
HANDOFF |= {"checks": [], "evidence": [], "open_items": []}
RESULT = {"type": "result", "subtype": "success", "is_error": False, "structured_output": HANDOFF}
CALL = {
    "type": "assistant",
    "message": {"content": [{"type": "tool_use", "name": "StructuredOutput", "input": HANDOFF}]},
}


def prints(event):
    return f"printf '{json.dumps(event)}\\n' $id"


def stand_in(rig, script):
    program = rig.folder / "claude"
    program.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo "2.1.358 (Claude Code)"\n'
        """id=$(sed -n 's/.*"run_id": "\\([^"]*\\)".*/\\1/p')\n"""
        f"echo two > a.txt\n{script}\n"
    )
    program.chmod(0o755)
    rig.env["ANTHROPIC_API_KEY"] = ANTHROPIC_KEY
    return ("--agent", "claude", "--claude", program, "--model-url", rig.model.anthropic_url)


def run_with(rig, script, *args):
    return rig.start(args=(*stand_in(rig, script), *args))


@pytest.mark.promise(7)
@pytest.mark.parametrize(
    ("script", "args", "reason"),
    [
        (f"{prints(RESULT)}; exit 3", (), "exited with 3 after its turn"),
        (f"{prints(RESULT)}; sleep 60", ("--timeout", "3"), "finished its turn but did not exit"),
        (prints(CALL), (), "exited with 0 before its turn ended"),
    ],
    ids=["bad exit code", "no exit", "no closing event"],
)
def test_a_valid_handoff_is_not_enough(rig, script, args, reason):
    record = run_with(rig, script, *args)
    assert (record["outcome"], record["changed_files"]) == ("agent_failed", ["a.txt"])
    assert reason in record["reason"]


@pytest.mark.promise(7, 9)
def test_a_kill_does_not_turn_a_bad_exit_code_into_a_success(rig):
    start = ("start", "--trusted", *stand_in(rig, f"{prints(RESULT)}; exit 3"), "Edit")
    rig.run(*PROGRAM, "before", "agent.ended", *start, env={"PYTHONPATH": str(ROOT)})
    record = rig.runner("recover", "last", "--json").json
    assert record["outcome"] == "cancelled"
    assert "before it had Claude Code's exit code" in record["reason"]
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"


@pytest.mark.promise(3)
def test_the_key_is_found_where_a_mount_has_let_it_in(rig):
    shared = rig.folder / "shared.env"
    shared.write_text(f"ANTHROPIC_API_KEY={ANTHROPIC_KEY}\n")
    record = run_with(rig, f"tee a.txt < {shared} >&2; {prints(RESULT)}", "--ro", shared)
    assert (record["outcome"], record["branch"]) == ("credential_leak", None)
    assert not [path for path in rig.state.glob("runs/*/*") if ANTHROPIC_KEY.encode() in path.read_bytes()]
