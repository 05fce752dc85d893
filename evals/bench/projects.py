"""Repositories of a given size."""

from pathlib import Path

from evals.rig import Rig


def project_of(rig: Rig, size: int) -> Path:
    files = {f"d{number // 100}/f{number}.py": f"value = {number}\n" * 40 for number in range(size - 2)}
    repo = rig.make_repo(f"files-{size}", {**files, "a.txt": "one\n", ".gitignore": "build/\n"})
    rig.git("gc", "-q", cwd=repo)
    return repo
