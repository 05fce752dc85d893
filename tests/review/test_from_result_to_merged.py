"""One piece of work, from its first task to an updated pull request. Codex, git and `gh` are real."""

from runner.features.demo.model import Shell, hand_off
from tests.review.forge import Forge

CHECK = ("--verify", "grep -q csv a.txt")


def test_a_follow_up_a_conflict_a_pull_request_and_its_update(rig):
    def follow_up(*words, command, changed, title):
        rig.conversation.steps += [Shell(command), hand_off(changed, title=title, summary=f"{title}, for @someone.")]
        record = rig.runner("continue", "last", "--json", *words).json
        assert record["outcome"] == "verified", record
        return record

    with Forge(rig) as forge:
        forge.add_remote("origin", "team/app")
        export = hand_off("a.txt", title="Add a CSV export")
        rig.start(Shell("echo csv exprot > a.txt"), export, args=CHECK, task="People want their data")
        follow_up("oops, typo", command="echo csv export > a.txt", changed="a.txt", title="Add a CSV export")

        colleagues = rig.commit({"a.txt": "json export\n", "b.txt": "theirs\n"})
        rig.git("push", "-q", "origin", "main")
        assert "runner continue" in rig.runner("apply", "last").err
        resolve = "echo json and csv export > a.txt"
        merged = follow_up("--onto", "origin/main", command=resolve, changed="a.txt", title="Add a CSV export")
        assert merged["changed_files"] == ["a.txt"]

        opened = rig.runner("pr", "last", "--yes", "--json", env=forge.env).json
        assert opened.get("status") == "opened", opened
        assert forge.git("log", "--format=%s %P", f"main..{opened['branch']}") == f"Add a CSV export {colleagues}"

        follow_up("TSV too", command="echo tsv > c.txt", changed="c.txt", title="Export CSV and TSV")
        updated = rig.runner("pr", "last", "--yes", "--json", env=forge.env).json
        assert updated.get("status") == "updated", updated
        [pull] = forge.pulls
        assert pull["title"] == "Export CSV and TSV"
        assert "People want their data" in pull["body"]
        assert "@someone" not in pull["body"]
        assert forge.git("diff", "--name-only", f"main..{opened['branch']}").split() == ["a.txt", "c.txt"]
        assert forge.git("show", f"{opened['branch']}:a.txt") == "json and csv export"

    assert rig.git("rev-parse", "HEAD") == colleagues
    assert rig.git("status", "--porcelain") == ""
    assert rig.runner("clean", "--branches", "--json").json["refused"] == []
    assert rig.git("branch", "--list", "runner/*") == ""
