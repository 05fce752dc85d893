"""The Codex rule that lets `delegate` and the read-only commands out of Codex's sandbox, unprompted."""

import hashlib
import json
import os
import shutil
import sysconfig
from pathlib import Path
from typing import Literal

from runner.agents.codex.host import codex_home
from runner.errors import Refusal
from runner.features.skill import NAME
from runner.files import private_folder, write_atomically
from runner.guest_tree import GuestTree
from runner.store.places import lies_in
from runner.text import some_of
from runner.units import MIB

READ_ONLY = ("ls", "show", "logs", "wait", "diff", "diagnose", "auth status")
"""A rule grants every option of a command. None of these has one that writes, or that names a file or a program."""
ALLOWED = ("delegate", *READ_ONLY)

RuleState = Literal["absent", "current", "outdated", "edited"]
_CHECKSUM_LINE = "# Written by `runner skill install`, which leaves an edited file alone. sha256:"
_INSTALL_OUTSIDE = "install the runner outside your projects, with pipx or `uv tool`, and put it on PATH"


def rule_file() -> Path:
    return codex_home() / "rules" / f"{NAME}.rules"


def state() -> RuleState:
    path = rule_file()
    if not os.path.lexists(path):
        return "absent"
    text = (GuestTree(path.parent.resolve()).read(path.name, MIB) or b"").decode(errors="replace")
    if text != _with_checksum(text.partition("\n")[2]):
        return "edited"
    program = _installed_program()
    return "current" if program and text == _rule_for(program) else "outdated"


def program_to_allow(checkout: Path | None) -> Path:
    """The `runner` that Codex will find."""
    program = _installed_program()
    if not program:
        raise Refusal("runner_not_on_path", "no `runner` is on PATH, so Codex would not find it", _INSTALL_OUTSIDE)
    refuse_if_editable(program, checkout)
    return program


def refuse_if_editable(program: Path, checkout: Path | None) -> None:
    """A runner that an assistant can edit would be a way out of that assistant's sandbox."""
    if checkout and any(lies_in(part, checkout) for part in (program.parent, program, Path(__file__))):
        message = f"{program} runs code in {checkout}, which an assistant can edit, and so could run anything"
        raise Refusal("runner_in_checkout", message, _INSTALL_OUTSIDE)


def path_warnings(checkout: Path | None) -> list[str]:
    """Codex matches a bare `runner` by its name, and its shell then looks that name up."""
    warnings = []
    if not shutil.which("runner"):
        warnings.append("`runner` is not on PATH, so Codex will not find it; add its folder")
    if plantable := [
        entry or "."
        for entry in dict.fromkeys(os.environ.get("PATH", os.defpath).split(os.pathsep))
        if not os.path.isabs(entry) or (checkout and lies_in(Path(entry), checkout))
    ]:
        warnings.append(
            f"PATH holds {some_of(plantable)}, where Codex could put a `runner` of its own for the rule to let out; "
            "start Codex from a shell whose PATH has no folder of the project"
        )
    return warnings


def write(program: Path) -> None:
    private_folder(rule_file().parent)
    write_atomically(rule_file(), _rule_for(program).encode(), sync=False)


def _installed_program() -> Path | None:
    found = shutil.which("runner") or shutil.which("runner", path=sysconfig.get_path("scripts"))
    return Path(os.path.abspath(found)) if found else None


def _rule_for(program: Path) -> str:
    lines = [
        "# Without this line, the rules below would let out any program that is named `runner`, wherever it is.",
        f'host_executable(name="runner", paths=[{json.dumps(str(program), ensure_ascii=False)}])',
        *(f'prefix_rule(pattern={json.dumps(["runner", *command.split()])}, decision="allow")' for command in ALLOWED),
    ]
    return _with_checksum("".join(f"{line}\n" for line in lines))


def _with_checksum(body: str) -> str:
    return f"{_CHECKSUM_LINE}{hashlib.sha256(body.encode()).hexdigest()[:16]}\n{body}"
