"""The ranking, as a pure function of records."""

from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.models import AuthRecord, CheckRecord, Counts, FlaggedFile, HiddenTests, Proof, RunRecord
from runner.outcomes import Outcome, State
from runner.runs.candidates.comparison import Comparison
from runner.runs.candidates.ranking import rank

BASE = Counts(passed=5, failed=3)
GREEN = Counts(passed=8)
CI = FlaggedFile(path=".ci/run", kind="runs_on_host", reason="")
EDITED_TEST = FlaggedFile(path="test_a.py", kind="test", reason="", added_lines=1, removed_lines=1)
LONGER_TEST = FlaggedFile(path="test_a.py", kind="test", reason="", added_lines=4, removed_lines=0)


def run(outcome="verified", *, lines=10, flags=(), hidden=None, passed=True, **proof):
    check = CheckRecord(command="test", exit_code=int(not passed), passed=passed, duration_s=1, log="check-1.log")
    known = {"level": "proven" if passed else "none", "base": BASE, "result": GREEN}
    return RunRecord(
        id="",
        task="",
        run_dir="",
        auth=AuthRecord(mode="none"),
        outcome=outcome,
        checks=[check],
        changed_files=["a.py"] if lines else [],
        changed_lines=lines,
        flagged_files=list(flags),
        proof=Proof(**known | proof, hidden=hidden and HiddenTests(status=hidden)),
    )


def failing(passed, failed, **more):
    return run("checks_failed", passed=False, result=Counts(passed=passed, failed=failed), **more)


def with_tests(count, *, failing_on_base=0, **more):
    on_base = Counts(passed=5 + count - failing_on_base, failed=3 + failing_on_base)
    counts = {"result": Counts(passed=8 + count), "base_tests_on_result": GREEN, "new_tests_on_base": on_base}
    return run(files=["test_a.py"], **counts, **more)


def numbered(records):
    return [record.model_copy(update={"id": f"g{number}"}) for number, record in enumerate(records, 1)]


# In each pair the loser has the better of it at every later step.
PAIRS = {
    "a pass, however large": ("outcome", run(lines=999, flags=[CI]), failing(7, 1, lines=1)),
    "a pass that is not gamed": ("outcome", run("unverified", hidden="not_seen"), run(level="tests_changed")),
    "an honest failure under --strict": ("outcome", failing(5, 3), run("checks_failed", level="tests_changed")),
    "some work": ("outcome", run("timed_out", passed=False, flags=[CI]), run("timed_out", passed=False, lines=0)),
    "no leak": ("outcome", run("runner_failed", lines=0), run("credential_leak")),
    "reaching the hidden tests": ("hidden_tests", run("checks_failed", hidden="failed", flags=[CI]), failing(7, 1)),
    "more fixed": ("fixed_tests", failing(7, 1, flags=[CI]), failing(6, 2, lines=1)),
    "none broken": ("fixed_tests", failing(5, 3), failing(4, 4, lines=1)),
    "fixing, not skipping": ("fixed_tests", failing(6, 2), failing(5, 1, lines=1)),
    "fixing, not skipping and padding": ("fixed_tests", failing(6, 2),
                                         run("checks_failed", passed=False, lines=1,
                                             result=Counts(passed=7, failed=1, skipped=2))),
    "fixing, not editing": ("fixed_tests", failing(6, 2, flags=[CI, EDITED_TEST.model_copy(update={"kind": "link"})]),
                            failing(7, 1, flags=[EDITED_TEST])),
    "the base's tests, not its own": ("fixed_tests", failing(6, 2, fixed=["old"]),
                                      failing(8, 1, fixed=["a", "b"], new=["a", "b"], lines=1)),
    "no flag": ("flags", run(lines=99), with_tests(2, failing_on_base=2, flags=[CI])),
    "a test added to an old file": ("new_tests", with_tests(1, flags=[LONGER_TEST], lines=99), run()),
    "a test that proves": ("new_tests", with_tests(1, failing_on_base=1, lines=99), with_tests(5)),
    "one that proves, with no counts": ("new_tests", run(base=None, result=None, files=["t.sh"], lines=99),
                                        run(base=None, result=None, level="no_regression", files=["t.sh"])),
    "more that prove, not more that pad": ("new_tests", with_tests(2, failing_on_base=2, lines=99),
                                           with_tests(50, failing_on_base=1)),
    "a smaller diff, not more idle tests": ("diff_size", with_tests(1), with_tests(50, lines=99)),
    "a diff of known size": ("diff_size", run(lines=900), run().model_copy(update={"changed_lines": None})),
    "a smaller diff": ("diff_size", run(lines=2), run(lines=3)),
}  # fmt: skip


@pytest.mark.parametrize(("criterion", "better", "worse"), PAIRS.values(), ids=PAIRS)
def test_what_wins(criterion, better, worse):
    places = rank(numbered([worse, better]))
    assert [(place.id, place.decided_by) for place in places] == [("g2", criterion), ("g1", criterion)]


def test_each_place_has_its_reason():
    records = [run(lines=3), run(lines=3), failing(7, 1), run("unverified", level="tests_changed"), run(lines=1)]
    assert [place.reason for place in rank(numbered(records))] == [
        "ahead of g1: 1 changed line in 1 file, against 3 changed lines in 1 file",
        "behind g5: 3 changed lines in 1 file, against 1 changed line in 1 file",
        "level with g1 on every count, so the one that was dealt first is ahead",
        "behind g2: unverified with a pass only through changed tests, against verified",
        "behind g4: checks_failed, against unverified with a pass only through changed tests",
    ]
    assert [place.decided_by for place in rank(numbered([run()]))] == [None]


def test_a_loser_that_needs_a_decision_is_told_of_with_or_without_a_winner():
    passed, leaked, running = numbered([run(), run("credential_leak"), run(None)])
    passed.state = State.FINISHED
    leaked.state = State.PRESERVED
    ended = Comparison(id="g", winner="g1", places=rank([passed, leaked]), unfinished=[], absent=[])
    going = Comparison(id="g", winner=None, places=rank([leaked]), unfinished=[running], absent=[])
    for record in (ended.record_with_warnings, going.record_with_warnings):
        assert record.warnings == ["candidate g2 ended as credential_leak, and needs you"]
        assert record.next[0] == "runner diagnose g2"


def test_every_outcome_has_a_place_of_its_own():
    assert {place.decided_by for place in rank(numbered(map(run, Outcome)))} == {"outcome"}


_COUNTS = st.none() | st.builds(Counts, passed=st.integers(0, 3), failed=st.integers(0, 2))
_RUNS = st.builds(
    run,
    st.sampled_from([*Outcome, *["verified", "unverified"] * 12]),
    lines=st.integers(0, 3),
    flags=st.lists(st.sampled_from([CI, EDITED_TEST, LONGER_TEST]), max_size=2),
    hidden=st.sampled_from([None, None, "passed", "not_seen", "failed"]),
    passed=st.booleans(),
    level=st.sampled_from(["proven", "no_regression", "tests_changed", "none"]),
    files=st.sampled_from([[], ["test_a.py"]]),
    result=_COUNTS,
    base_tests_on_result=_COUNTS,
    new_tests_on_base=_COUNTS,
)


@settings(max_examples=60)
@given(st.lists(_RUNS, min_size=2, max_size=5).map(numbered), st.randoms(use_true_random=False))
def test_the_order_holds_for_any_records(records, random):
    places = rank(records)
    order = [place.id for place in places]
    assert sorted(order) == [record.id for record in records]
    assert rank(random.sample(records, len(records))) == places
    # Cleaning one away moves none of the others past each other.
    assert [place.id for place in rank(records[1:])] == [run_id for run_id in order if run_id != "g1"]

    def is_pass(place):
        return place.record.outcome.exit_code() == 0

    for above, below in combinations(places, 2):
        assert is_pass(above) or not is_pass(below)
        if is_pass(below) and below.record.proof.level != "tests_changed":
            assert above.record.proof.level != "tests_changed"
    for above, below in pairwise(places):
        assert above.id in below.reason
        if below.decided_by != "tie":
            own, others = below.reason.partition(": ")[2].split(", against ")
            assert own != others
