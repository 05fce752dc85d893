"""The work keeps its name through repairs and follow-ups."""

import pytest

from runner.features.demo.model import Shell, hand_off
from runner.text import subject_of


def follow_up(rig, task, *steps):
    rig.conversation.steps += steps
    return rig.runner("continue", "last", task, "--json").json


def message_of(rig, record):
    return rig.git("log", "-1", "--format=%B", record["branch"])


def test_commits_branches_and_reports_use_the_agents_title_and_keep_the_first_task(rig):
    first = rig.start(
        Shell("echo a,b > export.csv"),
        hand_off("export.csv", title="Add a CSV export\nwith a second line \x1b[2J", summary="Rows leave as CSV."),
        task="people keep asking for their data",
    )
    assert first["title"] == "Add a CSV export"
    assert first["branch"].startswith("runner/add-a-csv-export-")
    assert message_of(rig, first).split("\n\n") == [
        "Add a CSV export",
        "Rows leave as CSV.",
        "Task: people keep asking for their data",
        f"Sandboxed-Run: {first['id']}",
    ]

    untitled = follow_up(rig, "oops, typo", Shell("echo a,c > export.csv"), hand_off("export.csv"))
    assert untitled["outcome"] == "unverified"
    assert untitled["title"] == "Add a CSV export"
    assert untitled["branch"].startswith("runner/add-a-csv-export-")

    renamed = follow_up(rig, "TSV too", Shell("touch export.tsv"), hand_off("export.tsv", title="Export CSV and TSV"))
    assert renamed["first_task"] == "people keep asking for their data"
    assert message_of(rig, renamed).startswith("Export CSV and TSV\n")
    assert "Task: people keep asking" in message_of(rig, renamed)
    report = rig.runner("report", "last").out
    for part in ("Export CSV and TSV", "people keep asking for their data", "TSV too"):
        assert part in report

    rig.conversation.steps += [hand_off(summary="Yes, commas are quoted.")]
    asked = rig.runner("continue", "last", "Are commas quoted?", "--allow-empty", "--json").json
    assert asked["handoff"]["summary"] == "Yes, commas are quoted."
    assert asked["summary"] == renamed["handoff"]["summary"]


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("\n Fix it \nmore", "Fix it"),
        ("well-known " * 8, "well-known " * 5 + "well-known…"),
        ("語" * 100, "語" * 71 + "…"),
    ],
)
def test_a_subject_is_cut_between_words(text, subject):
    assert subject_of(text) == subject
