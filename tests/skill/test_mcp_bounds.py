import json

from hypothesis import given, settings
from hypothesis import strategies as st

from runner.features.mcp.bounds import RESULT_LIMIT, bounded, encoded, with_page

TEXTS = st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 400))
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=2), st.integers(0, 9)) | st.dictionaries(TEXTS, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=25)
@given(st.dictionaries(TEXTS, VALUES, max_size=4))
def test_any_document_fits_and_says_if_it_was_cut(document):
    result = bounded(document, 2000)
    assert len(encoded(result)) <= 2000
    assert result == document if len(encoded(document)) <= 2000 else result["truncated"]


def test_only_the_long_parts_of_a_record_are_cut():
    verdict = {"outcome": "verified", "result_commit": "c" * 64, "flagged_files": [{"path": "Makefile"}] * 30}
    files = [f"src/{number}.py" for number in range(20_000)]
    result = bounded(verdict | {"changed_files": files, "handoff": {"summary": "é" * 90_000, "status": "done"}})
    assert result.items() >= verdict.items()
    assert result["truncated"] == {"changed_files": 20_000, "handoff.summary": 90_000}
    assert result["changed_files"][:50] == files[:50]
    assert RESULT_LIMIT * 0.9 < len(encoded(result)) <= RESULT_LIMIT


def test_pages_add_up_to_the_whole():
    for whole in ('plain \x1b[2J \udcff 😀 "\\\n' * 3000, [{"line": "x" * size} for size in range(400)]):
        pages = [with_page({"id": "a"}, "all", whole, 0)]
        while (offset := pages[-1]["next_offset"]) is not None:
            pages.append(with_page({"id": "a"}, "all", whole, offset))
        assert len(pages) > 2
        assert all(len(encoded(page)) <= RESULT_LIMIT for page in pages)
        assert [item for page in pages for item in json.loads(encoded(page))["all"]] == list(whole)

        last = with_page({}, "all", whole, None)
        assert last["all"] == whole[last["offset"] :]
        assert 0 < last["offset"] < last["total"] == len(whole)
        assert not with_page({}, "all", whole, len(whole) + 5)["all"]
    assert with_page({}, "all", "", None) == {"all": "", "offset": 0, "next_offset": None, "total": 0}
