"""Progress on stderr: one moving line on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Iterator

from runner.cli.output import is_terminal, say
from runner.progress import Event, Listener
from runner.text import one_line
from runner.units import format_duration


@contextlib.contextmanager
def progress(*, plain: bool = False) -> Iterator[Listener]:
    if plain or not is_terminal(sys.stderr):
        yield _print_line
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    began = time.monotonic()
    phase = "starting"
    detail = ""
    spinner = Spinner("dots")
    console = Console(stderr=True)

    def line() -> Spinner:
        elapsed = format_duration(int(time.monotonic() - began))
        spinner.text = Text.assemble((phase, "bold"), f" {elapsed}  ", (detail, "dim"))
        spinner.text.truncate(console.width - 3, overflow="ellipsis")
        return spinner

    def on_event(event: Event) -> None:
        nonlocal phase, detail
        if event.kind == "phase":
            phase = event.text
            detail = ""
        elif event.kind == "command":
            detail = f"$ {one_line(event.text)}"
        else:
            console.print(Text(_words(event)), soft_wrap=True)

    live = Live(get_renderable=line, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    live.start()
    try:
        yield on_event
    finally:
        with contextlib.suppress(OSError):  # the terminal has closed
            live.stop()


def _print_line(event: Event) -> None:
    say(_words(event), err=True)


def _words(event: Event) -> str:
    prefixes = {"opened": f"run {event.run_id}", "phase": "", "command": "  $ "}
    return prefixes.get(event.kind, f"  {event.kind}: ") + one_line(event.text, 200 if event.kind == "command" else 600)
