"""The journal after a write that was cut short."""

from runner.store.journal import Journal


def test_a_torn_journal_line_costs_neither_the_lines_before_nor_those_after(tmp_path):
    path = tmp_path / "journal"
    Journal(path).append("one", {"record": {"a": 1}})
    path.write_bytes(path.read_bytes() + b'{"step": "torn", "rec')
    Journal.read(path).append("two", {"record": {"b": 2}})
    assert Journal.read(path).written["record"] == {"a": 1, "b": 2}
