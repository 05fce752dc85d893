"""The CPU time of `start --base` and `clean` with 50,000 commits and refs, beside that with 5,000."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from evals.bench.timing import MACHINE, ratio_row
from evals.bench.usage import Usage, median_usages, usage_of
from evals.report import publish
from evals.rig import Rig, rigged
from runner.features.demo.model import Shell, hand_off

_FEW = 5_000
_MANY = 50_000
_PLACES = ("refs/heads", "refs/remotes/origin", "refs/tags")
_AUTHOR = "Test User <user@example.com>"
_TARGET = 10


def make_repo(rig: Rig, count: int, storage: str) -> tuple[Path, str]:
    """A line of commits with a ref on each but the base, which lies in the middle and is returned too."""
    repo = rig.make_repo(f"{storage}-{count}")
    script = f"reset refs/heads/main\nfrom {rig.git('rev-parse', 'HEAD', cwd=repo)}\n" + "".join(
        f"commit refs/heads/main\ncommitter {_AUTHOR} {1_600_000_000 + 60 * number} +0000\ndata 0\n\n"
        for number in range(count)
    )
    rig.run("git", "fast-import", "--quiet", cwd=repo, stdin=script.encode())
    commits = rig.git("rev-list", "main", cwd=repo).split()
    base = commits.pop(count // 2)
    # Written directly, since git takes minutes to make so many.
    for number, commit in enumerate(commits):
        ref = f"{_PLACES[number % len(_PLACES)]}/{number}-work"
        files = {ref: f"{commit}\n"}
        if ref.startswith("refs/heads/"):
            files[f"logs/{ref}"] = f"{'0' * 40} {commit} {_AUTHOR} {1_700_000_000 + number} +0000\tbranch: Created\n"
        for name, text in files.items():
            (repo / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / ".git" / name).write_text(text)
    if storage == "packed":
        rig.git("pack-refs", "--all", cwd=repo)
    rig.git("remote", "add", "origin", "https://example.com/repo.git", cwd=repo)
    rig.runner("trust", cwd=repo)
    return repo, base


def start(rig: Rig, repo: Path, base: str, *options: str) -> Usage:
    rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
    return usage_of(rig, "start", "--base", base, "--verify", "true", *options, "Edit", cwd=repo)


def clean_merged(rig: Rig, repo: Path) -> Usage:
    """It takes the whole history to tell that the result's branch is not its only copy."""
    record = rig.runner("show", "last", "--json", cwd=repo).json
    commit = record["result_commit"]
    later = rig.git("commit-tree", "-p", commit, "-m", "Go on", f"{commit}^{{tree}}", cwd=repo)
    rig.git("update-ref", "refs/heads/merged", later, cwd=repo)
    return usage_of(rig, "clean", "last", "--branches", cwd=repo)


def main() -> None:
    with rigged() as rig:
        subjects: dict[str, Callable[[], Usage]] = {}
        for storage in ("packed", "loose"):
            for count in (_FEW, _MANY):
                repo, base = make_repo(rig, count, storage)
                commands = {
                    "start --base": partial(start, rig, repo, base),
                    "clean": partial(usage_of, rig, "clean", "last", cwd=repo),
                    "start --base --setup": partial(start, rig, repo, base, "--setup", "mkdir build"),
                    "clean --branches": partial(clean_merged, rig, repo),
                }
                subjects |= {f"{name}, {storage} refs: {count}": command for name, command in commands.items()}
        used = median_usages(subjects, rounds=3)
    rows = [
        ratio_row(f"{figure}: CPU", used[f"{figure}: {_MANY}"].cpu_s, "5,000", used[f"{figure}: {_FEW}"].cpu_s, _TARGET)
        for figure in dict.fromkeys(name.partition(":")[0] for name in used)
    ]
    publish("many_refs", rows, machine=MACHINE)


if __name__ == "__main__":
    main()
