"""Which changes are flagged, and in what order."""

from runner.workspace.saving.risky_changes import flag_changes, flag_filtered
from runner.workspace.saving.snapshot import Change


def test_what_runs_later_on_the_host_is_flagged_first_and_then_changed_tests():
    later = [".envrc", ".vscode/tasks.json", ".github/workflows/ci.yml", ".husky/pre-commit", "web/package.json"]
    later += ["runner.toml", ".codex/config.toml", "tools/my-hooks/post-merge"]
    statuses = {"tests/test_gone.py": "D", "tests/test_new.py": "A", "src/app.py": "M", **dict.fromkeys(later, "A")}
    changes = {path: Change("100644", "100644", "a", "b", status) for path, status in statuses.items()}
    assert [flag.path for flag in flag_changes(changes, [], "tools/my-hooks")] == [*later, "tests/test_gone.py"]


def test_a_filtered_file_is_said_to_have_gone_past_its_filter():
    (flag,) = flag_filtered({"a.key": "git-crypt"})
    assert flag.reason == "it is under the git filter git-crypt, but was saved without passing through it"
