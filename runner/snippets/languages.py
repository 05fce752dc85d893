"""The languages, and the shell script that starts a snippet in any guest."""

import math
import os
import shlex
from typing import NamedTuple

from runner.errors import Refusal, UsageError
from runner.snippets.settings import SnippetSettings

STARTED = b"."
"""The first byte of output, written once a runtime is found and before the snippet can write any."""
NO_RUNTIME_EXIT = 127
PROCESSES_MARK = ".hit-processes"
"""Left in the guest's home when it was refused a process, which not every back end can tell."""
_BLOCK = 512


class Language(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    aliases: tuple[str, ...]
    runtimes: tuple[str, ...]
    """Commands, of which the guest's first serves."""
    wanted: str

    def no_runtime(self, where: str) -> Refusal:
        message = f"{self.name} needs {self.wanted}, and {where} has none"
        return Refusal("no_runtime", message, "install it there, or name an --image that has it")


_STRIP_TYPES = "node --experimental-strip-types --disable-warning=ExperimentalWarning"
_DENO = "deno run --quiet --allow-all"
LANGUAGES = (
    # Unbuffered, so that what it printed before a limit ended it is kept.
    Language("python", (".py",), ("py", "python3"), ("python3 -uB", "python -uB"), "python3"),
    Language("javascript", (".js", ".mjs", ".cjs"), ("js", "node"), ("node", "bun", _DENO), "node, bun or deno"),
    Language(
        "typescript",
        (".ts", ".mts", ".cts"),
        ("ts",),
        (_STRIP_TYPES, "tsx", "bun", _DENO),
        "node 22.6 or later, tsx, bun or deno",
    ),
    Language("shell", (".sh", ".bash"), ("sh", "bash"), ("bash", "sh"), "sh"),
)
_CHOICES = ", ".join(language.name for language in LANGUAGES)


def named(name: str) -> Language:
    for language in LANGUAGES:
        if str(name).lower() in (language.name, *language.aliases):
            return language
    raise UsageError("bad_language", f"there is no language named {name!r}", f"choose one of: {_CHOICES}")


def of_file(name: str) -> Language:
    for language in LANGUAGES:
        if os.path.splitext(name)[1].lower() in language.suffixes:
            return language
    subject = "standard input" if name == "-" else name
    raise UsageError("bad_language", f"the language of {subject} is not known", f"give --lang, one of: {_CHOICES}")


def launcher(language: Language, file: str, settings: SnippetSettings) -> list[str]:
    """The guest's command. The two limits that every kernel holds by itself are set here, for all back ends alike."""
    cpu_time = settings.cpu_time
    file_size = settings.file_size
    processes = settings.limits.processes
    steps = ["exec 3>&2 2>/dev/null", "ulimit -c 0", f"ulimit -f {math.ceil(file_size / _BLOCK)}"]
    if cpu_time:
        # The soft limit's signal tells what happened. The hard one is for a program that ignores it.
        steps += [f"ulimit -t {math.ceil(cpu_time) + 1}", f"ulimit -St {math.ceil(cpu_time)}"]
    choices = [f"{_is_usable(runtime)} >/dev/null; then set -- {runtime}" for runtime in language.runtimes]
    steps += [
        f"if {'; elif '.join(choices)}; else exit {NO_RUNTIME_EXIT}; fi",
        f"printf {STARTED.decode()}",
        f'(exec "$@" {shlex.quote(file)} 2>&3 3>&-)',
        "status=$?",
        # Built-ins only, since no process may be left to start.
        "for events in /sys/fs/cgroup/pids.events /sys/fs/cgroup/pids/pids.events",
        f'do read -r _ refused <$events && [ "$refused" != 0 ] && true >"$HOME/{PROCESSES_MARK}"; done',
        # Without control groups: the snippet has failed, and its own process namespace is all but full.
        "[ $status = 0 ] || [ $$ -gt 9 ] || set -- /proc/[0-9]*/task/*",
        f'[ $# -lt {max(processes - 2, 6)} ] || true >"$HOME/{PROCESSES_MARK}"',
        "exit $status",
    ]
    return ["/bin/sh", "-c", "; ".join(steps)]


def _is_usable(runtime: str) -> str:
    return f"{runtime} --version" if runtime == _STRIP_TYPES else f"command -v {runtime.split()[0]}"
