"""How every evaluation and benchmark gives its result: JSON in a file, and a table to read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from evals.rig import ROOT

RESULTS = ROOT / "evals/results"


def publish(name: str, rows: Sequence[Mapping[str, object]], folder: Path = RESULTS, **about: object) -> None:
    """Write NAME.json and NAME.md, and print the table."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [header, *([str(row.get(key, "")).replace("|", "\\|") for key in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    table = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in cells)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps({"name": name, **about, "rows": rows}, indent=2) + "\n")
    (folder / f"{name}.md").write_text(table)
    print(table, end="")
