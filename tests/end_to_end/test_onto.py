"""`continue --onto`: bringing a result up to date."""

from evals.aftermath import leftovers
from runner.features.demo.model import Shell, hand_off
from tests.clones import sparse_and_partial

WORK = (Shell("echo mine > a.txt"), hand_off("a.txt", title="Make it mine", summary="It is mine now."))


def onto(rig, *words, steps=()):
    rig.conversation.steps += steps
    return rig.runner("continue", "last", "--json", "--onto", *words).json


def test_a_clean_merge_calls_no_model_and_is_judged_against_the_ref(rig):
    rig.commit({"tests/test_a.sh": "grep -q mine a.txt\n"})
    first = rig.start(*WORK, args=("--verify", "sh tests/test_a.sh", "--protect", "theirs.txt"))
    ref = rig.commit({"theirs.txt": "theirs\n", "tests/test_a.sh": "grep -q mine a.txt && test -e theirs.txt\n"})
    asked = len(rig.model.requests)

    merged = onto(rig, "main")
    assert merged["outcome"] == "verified"
    assert len(rig.model.requests) == asked
    assert merged["base_commit"] == ref
    assert merged["changed_files"] == ["a.txt"]
    assert merged["flagged_files"] == []
    assert merged["proof"]["level"] == "proven"
    assert rig.git("log", "-1", "--format=%s %P", merged["branch"]) == f"Make it mine {ref} {first['result_commit']}"
    assert "It is mine now." in rig.runner("report", "last").out

    rig.conversation.steps += [Shell("touch b.txt"), hand_off("b.txt")]
    later = rig.runner("continue", "last", "More", "--json").json
    assert later["attempts"][0]["thread_id"] == first["attempts"][0]["thread_id"]
    assert rig.runner("apply", "last").code == 0
    assert onto(rig, "main")["outcome"] == "no_change"
    assert list(leftovers(rig)) == []


def test_only_the_work_that_the_ref_lacks_is_merged(rig):
    older = rig.git("rev-parse", "HEAD")
    rig.commit({"unpushed.txt": "the user's\n"})
    rig.start(Shell("echo draft > draft.txt"), hand_off("draft.txt"))
    moved = onto(rig, older)
    assert moved["changed_files"] == ["draft.txt"]
    assert moved["warnings"] == [f"{older} lacks these commits beneath the work, and they stay behind: Add files"]
    assert rig.runner("apply", "last", "--json").json["changed_files"] == ["draft.txt"]

    rig.conversation.steps += [Shell("mv draft.txt final.txt"), hand_off("draft.txt", "final.txt")]
    assert rig.runner("continue", "last", "Rename it").code == 0
    assert onto(rig, "main")["changed_files"] == ["draft.txt", "final.txt"]


def test_a_sparse_partial_clone_fetches_what_the_merge_needs(rig):
    numbers = "".join(f"{number}\n" for number in range(50))
    rig.commit({"src/old.txt": numbers, "other/.gitattributes": "*.png binary\n"})
    clone = sparse_and_partial(rig)
    rig.start(Shell("echo mine >> src/old.txt"), hand_off("src/old.txt"), cwd=clone)
    (rig.repo / "src/old.txt").unlink()
    rig.commit({"src/new.txt": f"theirs\n{numbers}", "other/added.txt": "elsewhere\n"})
    rig.git("fetch", "-q", cwd=clone)
    merged = rig.runner("continue", "last", "--json", "--onto", "origin/main", cwd=clone).json
    assert merged["changed_files"] == ["src/new.txt"], merged["reason"]


def test_conflicts_go_to_the_agent_and_no_marker_gets_through(rig):
    lookalikes = ">>>>>>> a quote\n=======\n>>>>>>> another\n"
    rig.commit({".gitattributes": "a.txt merge=own\n", "gone.txt": "old\n", "quotes.md": lookalikes})
    rig.git("config", "merge.own.driver", f"touch {rig.folder}/driver-ran")
    work = Shell("printf 'Title\\n=======\\nmine\\n' > a.txt; echo new | tee -a quotes.md notes > gone.txt")
    setup = ("--setup", "! grep -q '^<<<<<<<' a.txt", "--verify", "grep -q mine a.txt", "--no-proof")
    rig.start(work, hand_off("a.txt", "gone.txt", title="Make it mine"), args=setup)
    (rig.repo / "gone.txt").unlink()
    ref = rig.commit({"a.txt": "theirs\n", "quotes.md": f"{lookalikes}theirs\n", "notes/one": "theirs\n"})
    assert "--onto main" in rig.runner("apply", "last").err

    careless = onto(rig, "main", steps=[Shell("cat a.txt; sed -i '/^[<>]/d' a.txt"), hand_off("a.txt", "gone.txt")])
    assert rig.outputs[-1].startswith("<<<<<<< HEAD\ntheirs\n")
    assert "CONFLICT (modify/delete): gone.txt" in rig.conversation.messages[-1]
    assert careless["reason"].split("; ") == [
        "conflict markers are left in a.txt, quotes.md",
        "the merge moved these aside, and they are still there: notes~the-work",
    ]
    assert careless["reason_code"] == "conflict_markers"
    assert any("so the agent works without it" in warning for warning in careless["warnings"])

    resolve = Shell(
        "printf 'Title\\n=======\\ntheirs and mine\\n' > a.txt; sed -i '4,$d' quotes.md; "
        "git mv notes~the-work notes/two; git commit -qam Resolve"
    )
    rig.conversation.steps += [hand_off(), resolve, hand_off("a.txt")]
    resolved = rig.runner("continue", "last", "Go on", "--attempts", "2", "--verify", "test -e later", "--json").json
    assert [attempt["outcome"] for attempt in resolved["attempts"]] == ["checks_failed", "checks_failed"]
    assert resolved["reason_code"] is None
    assert resolved["base_commit"] == ref
    assert "<<<<<<<" not in rig.git("log", "--patch", "--first-parent", resolved["branch"])
    assert not (rig.folder / "driver-ran").exists()

    rig.commit({"later": "what the check lacked\n"})
    again = onto(rig, "main")
    assert (again["outcome"], again["conflicts"], again["attempts"]) == ("verified", [], [])


def test_the_ref_is_judged_for_trust_and_unfinished_work_needs_a_task(rig):
    rig.start(Shell("echo half > a.txt"), hand_off("a.txt", status="blocked"))
    rig.git("switch", "-q", "--detach")
    rig.git("update-ref", "refs/pull/7/head", rig.commit({"b.txt": "a stranger's\n"}))
    rig.git("switch", "-q", "main")
    assert onto(rig, "main")["error"]["code"] == "work_not_done"
    assert onto(rig, "nowhere", "Finish")["error"]["code"] == "bad_base"
    assert onto(rig, "refs/pull/7/head", "Finish")["error"]["code"] == "untrusted_base"
    assert onto(rig, "refs/pull/7/head", "Finish", "--trusted", "--dry-run")["trusted"]
