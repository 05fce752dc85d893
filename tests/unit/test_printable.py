"""A guest's text on its way to a terminal."""

from hypothesis import given
from hypothesis import strategies as st

from runner.text import printable


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_printable_text_holds_nothing_that_a_terminal_obeys(text):
    assert not set(printable(text)) & {*map(chr, [*range(9), *range(11, 32), *range(127, 160), 0x202E])}


def test_a_character_is_spelled_out_whatever_stands_beside_it():
    characters = [*map(chr, range(0x2100)), "\udc80"]
    assert "".join(map(printable, characters)) == printable("".join(characters))
