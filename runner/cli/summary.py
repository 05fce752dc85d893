"""A run on one screen: the verdict first, and what to type next last.

It works on plain JSON, so that `runner show` imports no model.
"""

import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.output import say, say_json, say_rows
from runner.outcomes import STILL_RUNNING_EXIT, Outcome, State
from runner.review.proof_summary import NAMED, counts_by_run
from runner.store.failure_lines import failure_lines_in
from runner.store.records import Document
from runner.text import counted, one_line, some_of, subject_of
from runner.units import format_duration

if TYPE_CHECKING:
    from runner.models import RunRecord

_MOST_LINES = 5


def report(record: Document, *, as_json: bool) -> None:
    if as_json:
        say_json(record)
        return
    say_verdict(record)
    say_rows(_rows(record))
    say_rows(("next", command) for command in record["next"])


def show_result(record: "RunRecord", *, as_json: bool) -> int:
    """Print the record, and return the code to exit with."""
    document = record.model_dump(mode="json")
    report(document, as_json=as_json)
    return exit_code_of(document)


def say_verdict(record: Document) -> None:
    word = record["outcome"] or record["state"]
    colour = {Outcome.VERIFIED: "green", Outcome.UNVERIFIED: "yellow", State.RUNNING: "cyan"}.get(word, "red")
    reason = record["reason"] or record["waiting_for"] or f"in the phase {record['phase'] or 'start'}"
    say(f" {one_line(reason, 700)}", lead=f"{word}:", colour=colour)


def exit_code_of(record: Document) -> int:
    if record["state"] == State.RUNNING:
        return STILL_RUNNING_EXIT
    code: int | None = record["exit_code"]
    return 128 + signal.SIGKILL if code is None else code


def _rows(record: Document) -> Iterator[tuple[str, str]]:
    took = record["timings"].get("total")
    yield "run", f"{record['id']}, {record['state']}" + (f" after {format_duration(took)}" if took else "")
    if group := record.get("group"):
        yield "group", _place_in(group, record)
    if (title := record.get("title")) and title != subject_of(record["task"]):
        yield "title", one_line(title)
    yield "task", one_line(record["task"], 100)
    if worker := record.get("worker"):
        yield "worker", one_line(worker)
    if sandbox := next(iter(record["sandboxes"]), None):
        yield "sandbox", one_line(", ".join(filter(None, [sandbox["backend"], sandbox["image"]])))
    if environment := record.get("environment"):
        yield "set-up", _environment(environment)
    if len(record["attempts"]) > 1:
        yield "attempts", ", then ".join(attempt["outcome"] or "at work" for attempt in record["attempts"])
    if ref := record.get("onto"):
        paths = [conflict["path"] for conflict in record["conflicts"]]
        yield "onto", f"{one_line(ref)}, with " + (f"conflicts in {some_of(paths)}" if paths else "no conflict")
    if record["branch"]:
        yield "branch", one_line(record["branch"])
    if record["result_commit"] and (record["kind"] == "task" or record.get("merge_base")):
        changed = record["changed_files"]
        yield "changed", f"{counted(len(changed), 'file')}: {some_of(changed)}" if changed else "nothing"
    yield from _capped("flagged", [f"{flag['path']}: {flag['reason']}" for flag in record["flagged_files"]])
    if record["handoff"]:
        summary = record["handoff"]["summary"]
        # A run that changed nothing was asked for a review or an answer, and its summary is all that it gives.
        is_answer = record["attempts"] and record["result_commit"] == record.get("start_commit")
        yield ("answer", summary.strip()) if is_answer else ("agent says", one_line(summary, 300))
        yield from _capped("left open", record["handoff"]["open_items"])
    marks = [f"{'passed' if check['passed'] else 'FAILED'}  {check['command']}" for check in record["checks"]]
    yield from _capped("checks", marks)
    if record["checks"] and record["kind"] != "prepare" and (proof := record.get("proof")):
        yield from _proof(proof)
    if failed := [ran for ran in (*record["setup"], *record["checks"]) if not ran["passed"]]:
        lines = failure_lines_in(Path(record["run_dir"], failed[0]["log"]), _MOST_LINES)
        yield from (("output", one_line(line, 160)) for line in lines)
    yield from _capped("warnings", record["warnings"], 400)
    if record["worktree"]:
        yield "worktree", one_line(record["worktree"], 4096)
    if kept_dir := record.get("kept_dir"):
        yield "kept", one_line(kept_dir, 4096)
    yield "evidence", one_line(record["run_dir"], 4096)


def _place_in(group: Document, record: Document) -> str:
    members = group["members"]
    if record["id"] not in members:  # it stands for the group
        return f"{len(members)} candidates, and no winner until all have ended"
    return f"candidate {members.index(record['id']) + 1} of {len(members)}: runner compare {group['id']}"


def _proof(proof: Document) -> Iterator[tuple[str, str]]:
    yield "proof", proof["level"]
    yield from (("tests", f"{label}: {counts}") for label, counts in counts_by_run(proof))
    yield from ((kind, some_of(proof[kind], 3)) for kind in NAMED if proof[kind])


def _environment(environment: Document) -> str:
    inputs = environment.get("inputs")
    if not inputs:
        return "reused" if environment["reused"] else "stored"
    for_checks = environment.get("reused_for_checks")
    if environment["reused"]:
        how = "reused, also for the checks, by" if for_checks else "reused by"
    else:
        how = "stored, and reused for the checks by" if for_checks else "stored for reuse by"
    return one_line(f"{how} setup_inputs: {some_of(inputs)}")


def _capped(label: str, lines: list[str], width: int = 160) -> Iterator[tuple[str, str]]:
    yield from ((label, one_line(line, width)) for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        yield label, f"and {len(lines) - _MOST_LINES} more, which --json lists"
