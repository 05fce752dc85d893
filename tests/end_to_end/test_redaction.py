"""Secrets are taken out of free text, and change nothing of a run's state."""

import json
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.faults import PROGRAM
from evals.rig import ROOT
from runner.features.demo.model import Say, Shell, hand_off

pytestmark = pytest.mark.promise(3, 7)
WORD = ("--env", "POSTGRES_PASSWORD=postgres")
CHECK = ("--verify", "test -e postgres.py")
WRITE = Shell("echo 'password = postgres' > postgres.py")
STEPS = (
    WRITE,
    hand_off("postgres.py", evidence=["postgres.py"], summary="The password is postgres."),
)


@pytest.mark.parametrize("killed_after", [None, "workspace.made", "agent.ended", "result.built", "handoff.judged"])
def test_a_secret_that_is_a_word_changes_no_path_branch_or_verdict(rig, killed_after):
    rig.model.script(*STEPS)
    start = ("start", "--trusted", *WORD, *CHECK, "Fix the postgres test")
    rig.run(*PROGRAM, "after", killed_after or "never", *start, env={"PYTHONPATH": str(ROOT)})
    record = rig.runner("recover", "last", "--json").json
    assert list(leftovers(rig)) == []
    if killed_after == "workspace.made":
        assert record["outcome"] == "cancelled"
        return
    evidence = Path(record["run_dir"])
    handoff = json.loads((evidence / "handoff.json").read_text())
    assert record["outcome"] == "verified"
    assert rig.git("show", f"{record['branch']}:postgres.py") == "password = postgres"
    assert "postgres" in record["branch"]
    assert record["changed_files"] == ["postgres.py"]
    assert handoff["evidence"] == ["postgres.py"]
    assert handoff["summary"] == "The password is [REDACTED]."
    assert "+++ b/postgres.py\n@@ -0,0 +1 @@\n+password = [REDACTED]" in (evidence / "result.patch").read_text()


def test_words_that_the_guest_passes_off_as_tokens_do_not_reach_the_state(rig):
    # Quotes split each word for the shell, so that the command itself holds none of them.
    tokens = {
        "access_token": "veri''fied",
        "refresh_token": "fini''shed",
        "id_token": "work''space",
        "OPENAI_API_KEY": "bubble''wrap",
    }
    forged = f"echo '{json.dumps(tokens)}' > $CODEX_HOME/auth.json"
    steps = [
        Shell(f"cp $CODEX_HOME/auth.json /tmp/real; {forged}"),
        Shell("sleep 0.2; cat /tmp/real > $CODEX_HOME/auth.json"),
    ]
    record = rig.start(*steps, *STEPS, args=CHECK)
    if record["state"] == "preserved":
        record = rig.runner("recover", record["id"], "--redact", "--json").json
    assert record["outcome"] == "verified"
    assert list(leftovers(rig)) == []


def test_a_claimed_path_that_holds_the_login_is_named_by_a_digest(rig):
    [tokens] = rig.account.issued
    record = rig.start(WRITE, hand_off(f"{tokens['id_token']}.txt"))
    assert record["outcome"] == "credential_leak"
    record = rig.runner("recover", record["id"], "--redact", "--json").json
    [claimed] = record["handoff"]["changed_files"]
    assert claimed.startswith("sha256:")
    assert claimed in record["reason"]
    assert list(leftovers(rig)) == []


def test_no_part_of_a_secret_is_left_where_a_quote_is_cut_short(rig):
    secret = "s3cret-" * 60
    record = rig.start(Say(f"It is {secret}"), args=("--env", f"API_TOKEN={secret}"))
    assert record["reason"] == "the final message is not JSON: It is [REDACTED]"


def test_a_follow_up_gets_its_conversation_back_whole_and_the_evidence_does_not_hold_the_word(rig):
    record = rig.start(*STEPS, args=WORD)
    assert "postgres" not in Path(record["run_dir"], "thread.jsonl").read_text()
    [conversation] = rig.model.conversations.values()
    conversation.steps += [Shell("touch more"), hand_off("more")]
    assert rig.runner("continue", "last", "Go on", *WORD).code == 0
    assert "> postgres.py" in json.dumps(conversation.request["input"])


def test_no_part_of_a_secret_is_left_where_a_command_is_cut_short(rig):
    secret = "made-up-0123456789abcdefghijklmnopqrstuv"
    rig.start(Shell(f": {'x' * 1965} {secret}"), *STEPS, args=("--env", f"API_TOKEN={secret}"))
    assert rig.run("grep", "-rl", secret[:20], rig.state / "runs").out == ""
