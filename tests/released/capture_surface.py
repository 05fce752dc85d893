"""Write down a build's surface, in a folder. fixtures/released_surface/README.md has the command."""

import contextlib
import sys
from pathlib import Path

from evals import engines
from evals.rig import rigged
from tests.released.surface import commands, image, output, python, schemas, settings, webhook

PARTS = {
    part.__name__.rpartition(".")[2]: part for part in (commands, settings, schemas, output, image, webhook, python)
}
"""Each has `facts(rig)`: lines that stay true for as long as nothing that a user relies on is removed or changed."""


def capture(folder, names):
    for name in names or PARTS:
        with contextlib.ExitStack() as stack:
            rig = stack.enter_context(rigged())
            if name == "image":
                rig.env |= stack.enter_context(engines.started("podman")).env
            lines = sorted(set(PARTS[name].facts(rig)))
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    target, *chosen = sys.argv[1:]
    Path(target).mkdir(exist_ok=True)
    capture(Path(target), chosen)
