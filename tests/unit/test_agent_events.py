"""Codex's lines as typed events, and what the events of a turn add up to."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.agents import events, registry
from runner.agents.event_log import event_of, parse_line
from runner.models import Usage

CODEX = registry.load("codex")


def parse(line):
    document = parse_line(line)
    return event_of(document, CODEX) if document else None


def event_for(document):
    return parse(json.dumps(document).encode())


def completed(kind, **fields):
    return {"type": "item.completed", "item": {"type": kind, **fields}}


def started(command):
    return {"type": "item.started", "item": {"type": "command_execution", "command": command}}


def turn_after(*happened):
    turn = events.Turn()
    for event in happened:
        turn.add(event)
    return turn


@pytest.mark.parametrize(
    ("document", "event"),
    [
        ({"type": "thread.started", "thread_id": "t1"}, events.ConversationStarted("t1")),
        ({"type": "turn.started"}, events.TurnStarted()),
        ({"type": "turn.completed", "usage": {"input_tokens": 7}}, events.TurnCompleted(Usage(input_tokens=7))),
        ({"type": "turn.failed", "error": {"message": "No"}}, events.TurnFailed("No", "other")),
        ({"type": "turn.failed", "error": "No"}, events.TurnFailed("No", "other")),
        ({"type": "error", "message": "Reconnecting"}, events.ErrorNotice("Reconnecting")),
        (started("ls"), events.CommandStarted("ls")),
        (
            completed("command_execution", command="ls", exit_code=2, aggregated_output="none"),
            events.CommandEnded("ls", 2, "none"),
        ),
        (
            completed("file_change", changes=[{"kind": "add", "path": "a.txt"}, "junk"]),
            events.FilesChanged((events.FileChange("add", "a.txt"),)),
        ),
        (completed("agent_message", text="Done"), events.Message("Done")),
        (completed("reasoning", text="Hm"), events.Reasoning("Hm")),
        (completed("web_search", query="leap years"), events.OtherActivity("web_search", "leap years")),
        ({"type": "item.started", "item": {"type": "agent_message", "text": "Not yet"}}, None),
        ({"type": "from.a.later.codex"}, None),
    ],
)
def test_each_line_of_codex_becomes_its_event(document, event):
    assert event_for(document) == event


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("You've hit your Usage Limit.", "usage_limit"),
        ("Quota exceeded. Check your plan.", "usage_limit"),
        ("unexpected status 401 Unauthorized", "unauthorized"),
        ("error sending request for url (https://example.com/oauth/token)", "unauthorized"),
        ("unexpected status 500", "other"),
        ("unexpected status 502 Bad Gateway, request id: req_7c401b-401-9", "other"),
        ("Your access token could not be refreshed. Please log out and sign in again.", "unauthorized"),
        ("Your workspace is out of credits. Add credits to continue.", "usage_limit"),
        ("You hit your spend cap set in your workspace.", "usage_limit"),
        ("To use Codex with your ChatGPT plan, upgrade to Plus", "usage_limit"),
    ],
)
def test_a_failed_turn_has_its_cause_as_a_field(message, kind):
    assert event_for({"type": "turn.failed", "error": {"message": message}}).kind == kind


@pytest.mark.parametrize(
    ("wrapped", "command"),
    [
        ("/bin/bash -lc 'pytest -q && ls'", "pytest -q && ls"),
        ("sh -c \"echo 'hi'\"", "echo 'hi'"),
        ("bash -lc 'never closed", "bash -lc 'never closed"),
        ("python -c 'print(1)'", "python -c 'print(1)'"),
    ],
)
def test_a_command_loses_only_the_shell_that_codex_wraps_around_it(wrapped, command):
    assert event_for(started(wrapped)).command == command


@pytest.mark.parametrize("command", ["x" * 100_000, f"sh -c {'x' * 5000}", f"sh -c '{'x' * 5000}"], ids=len)
def test_a_long_command_is_cut_only_where_it_is_kept(command):
    event = event_for(started(command))
    turn = events.Turn()
    turn.add(event)
    assert len(event.command) >= 5000
    assert turn.commands == [event.command[:2000]]


def test_a_long_conversation_id_is_cut():
    assert len(event_for({"type": "thread.started", "thread_id": "x" * 5000}).conversation_id) == 100


@pytest.mark.parametrize("count", [-1, 10**4299], ids=["negative", "huge"])
def test_an_impossible_count_of_tokens_counts_as_missing(count):
    assert event_for({"type": "turn.completed", "usage": {"input_tokens": count}}).usage == Usage()


@pytest.mark.parametrize("value", ["7", 7.5, True, None, [7]])
def test_a_number_of_another_type_counts_as_missing(value):
    assert event_for({"type": "turn.completed", "usage": {"input_tokens": value}}).usage == Usage()
    assert event_for(completed("command_execution", exit_code=value)).exit_code is None


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"warning",
        b"[1]",
        b'"text"',
        b'{"type": "turn.sta',
        b"{\xff",
        b'{"a":' * 100_000,
        b'{"a":%s}' % (b"1" * 9000),
    ],
    ids=["empty", "prose", "list", "string", "torn", "not utf-8", "too deep", "endless number"],
)
def test_a_line_that_is_no_json_object_is_no_event(line):
    assert parse(line) is None


def test_a_message_survives_bytes_that_are_not_utf8():
    line = b'{"type": "item.completed", "item": {"type": "agent_message", "text": "a\xffb"}}'
    assert parse(line) == events.Message("a\ufffdb")


TYPES = ["thread.started", "turn.started", "turn.completed", "turn.failed", "error", "item.started", "item.completed"]
ITEM_TYPES = ["command_execution", "file_change", "agent_message", "reasoning", "web_search"]
KEYS = ["thread_id", "usage", "error", "message", "command", "exit_code", "aggregated_output", "changes", "text"]
WORDS = st.sampled_from([*KEYS, "input_tokens", "path", "self", "sh -c ", "sh -c '", "\ud800", "\0"]) | st.text(
    max_size=3
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=40)
@given(value=VALUES)
def test_no_value_in_any_field_of_any_line_raises(value):
    fields = dict.fromkeys(KEYS, value)
    items = [value, *({"type": kind, **fields} for kind in (*ITEM_TYPES, value))]
    for kind in (*TYPES, "runner.truncated", value):
        for item in items:
            assert isinstance(event_for({"type": kind, "item": item, **fields}), events.AgentEvent | None)


@pytest.mark.parametrize("name", ["\ud800", "self", "", "model_config"], ids=ascii)
def test_a_count_with_an_unknown_name_is_left_out(name):
    event = event_for({"type": "turn.completed", "usage": {name: 1, "output_tokens": 2}})
    assert event.usage == Usage(output_tokens=2)


@pytest.mark.parametrize(
    "template",
    [
        b'{"type": "turn.failed", "error": %s}',
        b'{"type": "item.completed", "item": {"type": "command_execution", "command": %s}}',
        b'{"type": "item.completed", "item": {"type": "file_change", "changes": [{"path": %s}]}}',
    ],
)
def test_a_value_that_is_nested_just_as_deep_as_json_allows_does_not_raise(template):
    for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
        assert isinstance(parse(template % (b"[" * depth + b"]" * depth)), events.AgentEvent | None)


def test_a_turn_keeps_its_last_message():
    assert turn_after(events.Message("first"), events.Message("last"), events.Reasoning("hm")).last_message == "last"


def test_a_turn_ends_as_its_last_ending_says():
    failure = events.TurnFailed("No", "other")
    assert turn_after(events.TurnCompleted(Usage()), failure).ending == failure


def test_an_error_notice_is_kept_and_ends_no_turn():
    turn = turn_after(events.ErrorNotice("Reconnecting"))
    assert turn.last_error == "Reconnecting"
    assert turn.ending is None


def test_a_new_turn_keeps_the_conversation_and_voids_the_ending_and_the_message_before_it():
    before = [events.ConversationStarted("t1"), events.Message("Done"), events.TurnCompleted(Usage())]
    turn = turn_after(*before, events.TurnStarted())
    assert turn.conversation_id == "t1"
    assert turn.ending is None
    assert turn.last_message is None


def test_a_message_before_dropped_output_is_not_taken_for_the_last():
    turn = turn_after(events.Message("Done"), events.Truncated("dropped"))
    assert turn.truncated
    assert turn.last_message is None


def test_a_turn_keeps_only_its_first_commands():
    commands = [str(number) for number in range(6000)]
    assert turn_after(*map(events.CommandStarted, commands)).commands == commands[:5000]
