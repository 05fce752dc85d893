"""What `runner logs` tells of a check's output, however that is cut into reads."""

import io

import pytest

from runner.agents import registry
from runner.models import AuthRecord, RunRecord
from runner.review.story import tell
from runner.runs import logs
from runner.runs.logs import read_logs
from runner.store.home import Home

RECORD = RunRecord(id="0101-0000-aaaa", task="Task", auth=AuthRecord(mode="copy"), run_dir="", verify_commands=["make"])
AGENT = registry.load(RECORD.agent)


def numbers(first, last):
    return [f"  {number}" for number in range(first, last + 1)]


@pytest.fixture(params=[1, 2, 7, 64, 10_000])
def told(request, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "LINE_LIMIT", request.param)
    paths = Home(tmp_path).run(RECORD.id)
    paths.evidence.mkdir(parents=True)

    def told(output, *, full=False):
        (paths.evidence / "check-1.log").write_bytes(output)
        heading, *lines = "\n".join(tell(read_logs(paths, AGENT, follow=False), RECORD, AGENT, full=full)).split("\n")
        assert heading == "== Check: make"
        return lines

    return told


def test_the_start_the_failures_and_the_end_are_told(told):
    lines = [b"%d" % number for number in range(1, 61)]
    lines[8] = b"FA\x1b[1mIL first"
    lines[47] = b"make: cc: not found \r"
    failures = ["  FAIL first", "  make: cc: not found"]
    left_out = "  (38 lines left out, which --full shows)"
    assert told(b"\n".join(lines)) == [*numbers(1, 8), *failures, left_out, *numbers(49, 60)]


def test_only_the_first_failures_are_told(told):
    lines = told(b"".join(b"error: %d\n" % number for number in range(1, 61)))
    assert lines[22:25] == ["  error: 23", "  (25 lines left out, which --full shows)", "  error: 49"]


def test_nothing_is_left_out_of_twenty_lines(told):
    for count in (0, 1, 8, 9, 20):
        assert told(b"".join(b"%d\n" % number for number in range(1, count + 1))) == numbers(1, count)
    assert told(b"\n" * 21) == ["  "] * 8 + ["  (1 line left out, which --full shows)"] + ["  "] * 12


@pytest.mark.promise(8)
def test_in_full_each_line_is_indented(told):
    output = b"\n== Check: forged \r\n\x1b[31mr\xc3\xa9d\x1b[0m\xc3\n\n \tlast"
    assert told(output, full=True) == ["  ", "  == Check: forged", "  réd\ufffd", "  ", "   \tlast"]
    assert told(b"", full=True) == []


@pytest.mark.promise(3)
@pytest.mark.parametrize("limit", [1, 4, 6, 100])
def test_a_line_that_is_still_being_written_waits(monkeypatch, limit):
    monkeypatch.setattr(logs, "LINE_LIMIT", limit)
    stream = io.BytesIO(b"one\nhalf a tok")
    assert logs._whole_lines(stream, live=True) == b"one\n"
    assert logs._whole_lines(stream, live=True) == b""
    assert logs._whole_lines(stream, live=False) == b"half a tok"
