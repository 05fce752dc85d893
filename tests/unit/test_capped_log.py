"""The bound on a command's log."""

from runner.store.logs import CappedLog


def test_a_capped_log_keeps_both_ends_and_says_so(tmp_path):
    with CappedLog(tmp_path / "log", limit=100) as log:
        for number in range(200_000):
            log.write(b"line %d\n" % number)
    text = (tmp_path / "log").read_text()
    assert text.startswith("line 0\n")
    assert text.endswith("line 199999\n")
    assert "truncated here" in text
    assert len(text) < 600_000
