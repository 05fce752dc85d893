"""Joining a guest's command to the user's terminal, or to plain streams."""

import codecs
import contextlib
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from dataclasses import replace
from typing import TextIO

from runner.cli.output import is_terminal
from runner.process import TICK_S, Sink
from runner.sandbox.protocol import Command
from runner.sandbox.stdio import terminal
from runner.text import printable

_TERMINAL_VARIABLES = ("TERM", "COLORTERM")
_PROMPT = "sandbox:$PWD$ "
# What a program that was cut short leaves on: colours, a hidden cursor, reports of the mouse and the focus, pasting.
_USUAL_MODES = b"\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l"


class Streams:
    """The user's three. With a terminal on all of them, the guest gets one of its own."""

    def __init__(self) -> None:
        self._may_read = sys.stdin is not None and not _is_in_background()
        self.is_terminal = self._may_read and all(map(is_terminal, (sys.stdin, sys.stdout, sys.stderr)))
        self._is_unread = False
        """Whether what reads the output has gone, as `head` does."""

    def attach(self, command: Command) -> contextlib.AbstractContextManager[Command]:
        watched = replace(command, should_stop=lambda: self._is_unread or command.should_stop())
        return self._on_terminal(watched) if self.is_terminal else self._plain(watched)

    def drop_unread_keys(self) -> None:
        """A guest can ask the terminal questions, and a late answer must not reach the user's own shell."""
        if self.is_terminal:
            with contextlib.suppress(termios.error):
                termios.tcflush(sys.stdin, termios.TCIFLUSH)

    @contextlib.contextmanager
    def _plain(self, command: Command) -> Iterator[Command]:
        with self._sink_for(sys.stdout) as stdout, self._sink_for(sys.stderr) as stderr:
            stdin = sys.stdin.fileno() if self._may_read else None
            yield replace(command, stdin_from=stdin, stdout=stdout, stderr=stderr)

    @contextlib.contextmanager
    def _sink_for(self, stream: TextIO | None) -> Iterator[Sink]:
        """Exact bytes. A terminal that the guest has not been given gets them as text, which it does not obey."""
        if not is_terminal(stream):
            yield lambda chunk: self._write(stream, chunk)
            return
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        yield lambda chunk: self._write(stream, printable(decoder.decode(chunk)).encode())
        self._write(stream, printable(decoder.decode(b"", final=True)).encode())

    @contextlib.contextmanager
    def _on_terminal(self, command: Command) -> Iterator[Command]:
        size = os.get_terminal_size(sys.stdout.fileno())
        variables = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}

        def show(chunk: bytes) -> None:
            self._write(sys.stdout, chunk)

        with _raw_mode(), _frames_of_keys(size) as frames:
            try:
                yield replace(
                    command,
                    argv=terminal.around(command.argv, size),
                    env={"PS1": _PROMPT, **variables, **command.env},
                    stdin_from=frames,
                    stdout=show,
                    stderr=lambda chunk: show(chunk.replace(b"\n", b"\r\n")),
                )
            finally:
                show(_USUAL_MODES)

    def _write(self, stream: TextIO | None, chunk: bytes) -> None:
        unsent = memoryview(chunk)
        while stream and unsent:
            try:
                unsent = unsent[os.write(stream.fileno(), unsent) :]
            except BlockingIOError:  # whoever started us has made it so
                select.select([], [stream], [])
            except OSError:
                self._is_unread = True
                return


def _is_in_background() -> bool:
    """Reading the terminal would then stop this process, with the sandbox in its care."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) != os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Every key goes to the guest's terminal, which is then the one to act on Ctrl-C and Ctrl-Z."""
    usual = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has closed
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, usual)


@contextlib.contextmanager
def _frames_of_keys(size: os.terminal_size) -> Iterator[int]:
    """A descriptor that gives the keys as they are typed, and each new size."""
    reading, writing = os.pipe()
    has_ended = threading.Event()
    thread = threading.Thread(target=_pass_keys, args=(writing, size, has_ended))
    thread.start()
    try:
        yield reading
    finally:
        has_ended.set()
        os.close(reading)  # which ends a write that waits
        thread.join()


def _pass_keys(to: int, size: os.terminal_size, has_ended: threading.Event) -> None:
    keyboard = sys.stdin.fileno()
    with contextlib.suppress(OSError), open(to, "wb", buffering=0) as frames:
        while not has_ended.is_set():
            has_keys = select.select([keyboard], [], [], TICK_S)[0]
            if size != (size := os.get_terminal_size(keyboard)):
                frames.write(terminal.size_frame(size))
            if has_keys:
                if not (keys := os.read(keyboard, terminal.MOST_KEYS)):
                    return
                frames.write(terminal.keys_frame(keys))
