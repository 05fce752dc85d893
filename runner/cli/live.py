"""Progress on stderr: one moving line on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from runner.cli.output import is_terminal, say
from runner.progress import Event, Listener
from runner.text import one_line
from runner.units import format_duration

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


@contextlib.contextmanager
def progress(*, plain: bool = False, labels: Mapping[str, str] | None = None) -> Iterator[Listener]:
    """``labels`` tell several runs apart, by their ids."""
    words = _Words(labels or {})
    if plain or not is_terminal(sys.stderr):

        def print_line(event: Event) -> None:
            if line := words.of(event):
                say(line, err=True)

        yield print_line
        return
    from rich.console import Console
    from rich.spinner import Spinner
    from rich.text import Text

    began = time.monotonic()
    phases: dict[str, str] = {}
    detail = ""
    spinner = Spinner("dots")
    console = Console(stderr=True)

    def line() -> Spinner:
        elapsed = format_duration(int(time.monotonic() - began))
        phase = "  ".join(sorted(phases.values())) or "starting"
        spinner.text = Text.assemble((phase, "bold"), f" {elapsed}  ", (detail, "dim"))
        spinner.text.truncate(console.width - 3, overflow="ellipsis")
        return spinner

    def on_event(event: Event) -> None:
        nonlocal phases, detail
        if event.kind in ("phase", "ended"):
            phases = phases | {event.run_id: words.label_of(event) + event.text}  # another thread reads it
            detail = ""
        elif event.kind == "command":
            detail = f"{words.label_of(event)}$ {one_line(event.text)}"
        elif text := words.of(event):
            console.print(Text(text), soft_wrap=True)

    with redrawn(line, console):
        yield on_event


@contextlib.contextmanager
def redrawn(draw: Callable[[], "RenderableType"], console: "Console") -> Iterator[None]:
    """Keep it up to date below all else that is printed, and wipe it when the block ends."""
    from rich.live import Live

    live = Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    live.start()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # the terminal has closed
            live.stop()


class _Words:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels = labels
        self._warnings: set[str] = set()

    def label_of(self, event: Event) -> str:
        return f"[{self._labels[event.run_id]}] " if event.run_id in self._labels else ""

    def of(self, event: Event) -> str | None:
        """``None`` for what several runs would only repeat."""
        if self._labels and (event.kind == "opened" or (event.kind == "warning" and event.text in self._warnings)):
            return None
        if event.kind == "warning":
            self._warnings.add(event.text)
        prefixes = {"opened": f"run {event.run_id}", "phase": "", "command": "  $ "}
        text = one_line(event.text, 200 if event.kind == "command" else 600)
        return self.label_of(event) + prefixes.get(event.kind, f"  {event.kind}: ") + text
