"""Storing an agent's output within bounds, and reading it back."""

import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.agents import event_log, registry
from runner.agents.event_log import LINE_LIMIT, EventLog, read_events
from runner.agents.events import Message, Reasoning, Truncated, TurnCompleted, TurnStarted
from runner.models import Usage
from runner.units import KIB, MIB

CODEX = registry.load("codex")
STARTED = b'{"type": "turn.started"}\n'
COMPLETED = b'{"type": "turn.completed"}\n'


def line_of(kind, text):
    item = {"type": kind, "text": text}
    return json.dumps({"type": "item.completed", "item": item}, ensure_ascii=False).encode() + b"\n"


def message(text):
    return line_of("agent_message", text)


class Logged:
    """What a listener hears and what is stored, once these chunks have been written."""

    def __init__(self, chunks, **options):
        self.heard = []
        stream = io.BytesIO()
        log = EventLog(stream, CODEX, self.heard.append, **options)
        for chunk in chunks:
            log.write(chunk)
        log.flush()
        self.stored = stream.getvalue()

    def read_back(self, folder):
        (folder / "events.jsonl").write_bytes(self.stored)
        return list(read_events(folder / "events.jsonl", CODEX))


@given(size=st.integers(1, 200))
def test_events_and_bytes_are_the_same_wherever_the_stream_is_cut(size):
    text = "é\u2028\x85 is no line break"
    output = STARTED + b"a warning\n" + message(text) + COMPLETED
    logged = Logged(output[start : start + size] for start in range(0, len(output), size))
    assert logged.heard == [TurnStarted(), Message(text), TurnCompleted(Usage())]
    assert logged.stored == output


def test_a_last_line_needs_no_line_feed():
    assert Logged([message("Done").rstrip()]).heard == [Message("Done")]


def test_the_listener_hears_an_event_though_the_disk_is_full():
    heard = []
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(OSError, match="No space"):
        EventLog(full, CODEX, heard.append).write(COMPLETED)
    assert heard == [TurnCompleted(Usage())]


def test_a_line_as_long_as_the_limit_is_kept():
    text = "x" * (LINE_LIMIT - len(message("").rstrip()))
    assert Logged([message(text)]).heard == [Message(text)]


def test_a_longer_line_is_dropped_and_marked_and_costs_no_other(tmp_path):
    logged = Logged([STARTED, message("x" * LINE_LIMIT), COMPLETED])
    assert [type(event) for event in logged.heard] == [TurnStarted, Truncated, TurnCompleted]
    assert logged.read_back(tmp_path) == logged.heard


def test_the_end_of_a_dropped_line_is_not_taken_for_an_event():
    logged = Logged([b"x" * (LINE_LIMIT + 1), COMPLETED])
    assert [type(event) for event in logged.heard] == [Truncated]


def test_an_endless_line_takes_bounded_memory():
    tracemalloc.start()
    try:
        Logged(b"x" * MIB for _ in range(10 * LINE_LIMIT // MIB))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * LINE_LIMIT


def test_a_full_log_is_marked_once_and_still_stores_what_decides_the_verdict(tmp_path):
    filler = line_of("reasoning", "stored")
    too_late = line_of("reasoning", "dropped")
    logged = Logged([filler, too_late, b"prose\n", too_late, STARTED, message("Done"), COMPLETED], limit=len(filler))
    before, mark, *after = logged.read_back(tmp_path)
    assert before == Reasoning("stored")
    assert isinstance(mark, Truncated)
    assert after == [TurnStarted(), Message("Done"), TurnCompleted(Usage())]


def test_a_flood_of_messages_is_heard_to_its_end_but_stored_only_within_the_reserve(monkeypatch):
    monkeypatch.setattr(event_log, "_RESERVE", KIB)
    flood = message("again")
    logged = Logged([*[flood] * 1000, COMPLETED], limit=KIB)
    assert TurnCompleted(Usage()) in logged.heard
    assert len(logged.stored) < 2 * KIB + 4 * len(flood)


def test_a_log_that_a_kill_tore_is_read_up_to_the_tear(tmp_path):
    (tmp_path / "events.jsonl").write_bytes(STARTED + b'\0\0\n{"type": "turn.comp')
    assert list(read_events(tmp_path / "events.jsonl", CODEX)) == [TurnStarted()]


def test_a_run_with_no_log_has_no_events(tmp_path):
    assert list(read_events(tmp_path / "events.jsonl", CODEX)) == []
