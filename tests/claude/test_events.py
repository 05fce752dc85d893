"""Reading Claude Code's stream, in the shapes that the real one prints, and in any other."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.agents.claude.events import parse_event
from runner.agents.events import Turn
from runner.models import Usage

RESULT = {"type": "result", "subtype": "success", "is_error": False}


def called(call, name, **arguments):
    return {
        "type": "assistant",
        "message": {"content": [{"type": "tool_use", "id": call, "name": name, "input": arguments}]},
    }


def answered(call, details, **block):
    content = [{"type": "tool_result", "tool_use_id": call, **block}]
    return {"type": "user", "message": {"content": content}, "tool_use_result": details}


def turn_of(*documents):
    turn = Turn()
    for event in filter(None, map(parse_event, documents)):
        turn.add(event)
    return turn


def test_commands_that_overlap_each_get_their_own_exit_code():
    turn = turn_of(
        *(called(call, "Bash", command="make") for call in "abcd"),
        answered("b", {"stdout": "Exit code 9", "stderr": ""}, content="Exit code 9"),
        answered("a", "Error", is_error=True, content="Exit code 2\nfailed"),
        answered("c", {"stdout": "", "stderr": "", "returnCodeInterpretation": "No matches found"}),
        answered("d", "Error", is_error=True, content="A hook has denied it"),
    )
    assert [run.exit_code for run in turn.runs] == [2, 0, None, None]


def test_only_the_last_closing_event_and_its_own_handoff_count():
    rejected = called("a", "StructuredOutput", status="done")
    assert turn_of(rejected, RESULT).last_message == ""
    assert turn_of(RESULT | {"structured_output": {"a": 1}, "result": "words"}).last_message == '{"a": 1}'
    assert turn_of(RESULT, {"type": "system", "subtype": "init", "session_id": "1"}).ending is None


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (429, "API Error: Request rejected (429)", "usage_limit"),
        (400, "Credit balance is too low", "usage_limit"),
        (401, "Invalid API key", "unauthorized"),
        (400, "API Error: 400 prompt is too long", "other"),
        (None, "I have raised the usage limit", "other"),
    ],
)
def test_a_failed_request_is_no_success_whatever_its_subtype(status, text, kind):
    assert parse_event(RESULT | {"is_error": True, "api_error_status": status, "result": text}).kind == kind


def test_usage_adds_up_every_model_and_counts_the_cache_as_input():
    main = {"inputTokens": 1, "cacheReadInputTokens": 20, "cacheCreationInputTokens": 300, "outputTokens": 7}
    side = {"inputTokens": 4000, "outputTokens": 10**5000, "thinkingTokens": 2}
    usage = parse_event(RESULT | {"modelUsage": {"main": main, "side": side}}).usage
    assert usage == Usage(input_tokens=4321, cached_input_tokens=20, output_tokens=7, reasoning_output_tokens=2)


def mangled(value):
    junk = st.sampled_from([None, True, 5, "", "text", [], [[]], [{}], {}, {"type": {}}])
    if isinstance(value, dict):
        kept = st.fixed_dictionaries({key: mangled(item) for key, item in value.items()})
    else:
        kept = st.tuples(*map(mangled, value)).map(list) if isinstance(value, list) else st.just(value)
    return st.integers(0, 7).flatmap(lambda draw: junk if draw == 7 else kept)


SAMPLES = [
    called("a", "Bash", command="make"),
    called("a", "Read", file_path="a"),
    answered("a", {"stdout": "", "stderr": "", "filePath": "a", "structuredPatch": []}, is_error=False, content=""),
    RESULT | {"api_error_status": 400, "errors": ["a"], "modelUsage": {"a": {"inputTokens": 1}}},
]


@given(st.one_of(*map(mangled, SAMPLES)).filter(lambda document: isinstance(document, dict)))
def test_no_shape_raises_and_only_a_result_ends_the_turn(document):
    assert (turn_of(document).ending is not None) == (document.get("type") == "result")
