"""The threads that Codex's sub-agents leave in its home, which a guest can write as it likes."""

import json

from runner.agents.codex.subagents import subagent_work
from runner.guest_tree import GuestTree

THREAD = "00000000-0000-0000-0000-000000000000"


def turn(own, root=None):
    return {"type": "event_msg", "payload": {"type": "task_started", "turn_id": own, "root_turn_id": root}}


def spent(tokens):
    return {"type": "token_usage_record", "payload": {"usage": {"input_tokens": tokens}}}


def test_only_a_sub_agents_own_turns_under_the_last_turn_count(tmp_path):
    main = [turn("first"), turn(["odd"]), turn("last")]
    other = [
        *(turn("last", "last"), spent(1)),
        *(turn("earlier", "first"), spent(10)),
        *(turn({"odd": 1}, ["odd"]), spent(100)),
        *(turn("own", "last"), spent(1000)),
    ]
    home = GuestTree(tmp_path)
    for name, lines in ((f"main-{THREAD}", main), ("other", other)):
        home.write(f"sessions/{name}.jsonl", "\n".join(map(json.dumps, lines)).encode())
    assert subagent_work(home, THREAD).usage.input_tokens == 1000
