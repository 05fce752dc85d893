"""Inside the machine, as root: the ways in which a user's command is started, and the settings that bear on it."""

import contextlib
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evals.rig import Done, Rig, rigged
from evals.systemd.image import USER
from runner.process import wait_until

DEADLINE_S = 900
TERMINAL = ("systemd-run", "--user", "--scope", "--quiet")
"""A desktop starts each terminal in such a scope."""


def run(*argv: str | Path, check: bool = True) -> Done:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == 0 or not check, done
    return Done(done.returncode, done.stdout, done.stderr)


@dataclass(frozen=True)
class Account:
    """A user of the machine with a rig. Its scripted model is in this process, and so outlives their logins."""

    name: str
    rig: Rig

    def over_ssh(self, *argv: str, within: Sequence[str] = (), then: str = ":") -> Done:
        """In a real login of logind's, through the machine's own loopback. It ends when ``then`` has run."""
        script = f"{shlex.join([*within, *self._in_rig(argv)])} && {then}"
        return run("ssh", "-q", "-oStrictHostKeyChecking=no", f"{self.name}@localhost", script, check=False)

    def in_service(self, unit: str, *argv: str, properties: Sequence[str] = ()) -> Done:
        options = [f"--unit={unit}", f"--uid={self.name}", *(f"--property={entry}" for entry in properties)]
        return run(
            "systemd-run", "--quiet", "--wait", "--pipe", "--collect", *options, *self._in_rig(argv), check=False
        )

    def _in_rig(self, argv: Sequence[str]) -> list[str]:
        variables = [f"{name}={value}" for name, value in self.rig.env.items()]
        return ["env", "-i", f"--chdir={self.rig.repo}", *variables, *argv]


@contextlib.contextmanager
def account(name: str = USER, *, kills: bool = False, lingers: bool = False) -> Iterator[Account]:
    """``kills`` is logind's `KillUserProcesses`. The user starts out logged out."""
    settings = Path("/run/systemd/logind.conf.d/checks.conf")
    settings.parent.mkdir(exist_ok=True)
    settings.write_text(f"[Login]\nKillUserProcesses={kills}\nUserStopDelaySec=0\n")
    run("systemctl", "restart", "systemd-logind")
    if lingers:
        run("loginctl", "enable-linger", name)
    try:
        with rigged(Path("/srv")) as rig:
            run("chown", "-R", f"{name}:", rig.folder)
            yield Account(name, rig)
    finally:
        run("loginctl", "disable-linger", name)
        run("loginctl", "terminate-user", name, check=False)
        wait_until(lambda: run("loginctl", "show-user", name, check=False).code, 60)
