"""Characters that reorder a line can make a diff or a name read as something else."""

import json
import unicodedata

import pytest

from runner.features.demo.model import Shell, hand_off
from runner.models import RunRecord
from runner.pipeline.phases.notify import message_for
from runner.text import one_line, printable

MARKS = "\u061c\u200e\u200f"
BIDI = MARKS + "".join(map(chr, [*range(0x202A, 0x202F), *range(0x2066, 0x2070)]))


@pytest.mark.parametrize("character", BIDI, ids=unicodedata.name)
def test_each_is_spelled_out(character):
    assert printable(f"a{character}b") == f"a\\u{ord(character):04x}b"
    assert one_line(f"a{character}b") == f"a\\u{ord(character):04x}b"


def test_right_to_left_words_and_joiners_stay_as_they_are():
    text = "\u05e9\u05dc\u05d5\u05dd \u0645\u06cc\u200c\u0631\u0648\u0645 \U0001f469\u200d\U0001f4bb"
    assert printable(text) == text


def test_no_terminal_page_or_message_of_a_run_holds_one(rig):
    name = f"a{MARKS}.txt"
    check = f"cat {name}"
    record = rig.start(
        Shell(f"echo 'x{MARKS}y' | tee {name}"), hand_off(name), task=f"Do{MARKS} it", args=("--verify", check)
    )
    slack = message_for("https://example.com", "slack", RunRecord(**record))
    shown = {"slack": json.dumps(slack, ensure_ascii=False)}
    for command in ("ls", "show last", "diff last", "logs last", "report last", "report last --format markdown"):
        shown[command] = rig.runner(*command.split()).out
    shown["page"] = rig.runner("report", "last", "--format", "html").out
    for place, text in shown.items():
        assert "u061c" in text, place
        assert not set(text) & set(MARKS), place
