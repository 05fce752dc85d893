"""The proposed `runner.toml`."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.features.init.hosts import Hosts
from runner.features.init.project import Project
from runner.features.init.tools import find_hosts, find_inputs, find_projects, note_unignored_folders
from runner.features.init.tree import Tree, anchored
from runner.text import printable
from runner.workspace.user_repo.repository import Repository

_INPUTS = (
    "Set-up depends on these paths alone, as in .gitignore, so its result is reused until one of them changes. "
    "Leave this out if set-up builds or runs any of the project's own code."
)
_MORE = """\
# Hosts that the agent and the checks may reach. Without this, the agent reaches only the model.
# allow_host = ["api.example.com"]

# Paths that must not change, as in .gitignore. A result that changes one fails.
# protect = ["migrations/**"]

# timeout = "30m"
"""


@dataclass(frozen=True)
class Proposal:
    projects: list[Project]
    inputs: list[str]
    hosts: Hosts
    notes: list[str]
    personal_notes: list[str]
    """Only for the user who runs `init`. They are not written to the file."""

    @property
    def settings(self) -> dict[str, list[str]]:
        return {
            "setup": [project.at_root(command) for project in self.projects for command in project.setup],
            "setup_inputs": self.inputs,
            "verify": [project.at_root(command) for project in self.projects for command in project.verify],
            "test_report": [
                f"{anchored(it.folder).rstrip('/')}/{it.test_report}" for it in self.projects if it.test_report
            ],
            "setup_allow_host": list(self.hosts.found),
            "env": [f"{name}={value}" for name, value in self.hosts.variables.items()],
        }

    @property
    def personal_settings(self) -> dict[str, list[str]]:
        """What the user's own config file lacks."""
        variables = [f"{name}={value}" for name, value in self.hosts.mirrors.items()]
        return {"env": variables, "setup_allow_host": self.hosts.mirror_hosts} if variables else {}

    def as_json(self) -> dict[str, Any]:
        projects = [{"tool": project.tool, "folder": str(project.folder)} for project in self.projects]
        notes = [*self.notes, *self.personal_notes]
        return {
            "projects": projects,
            **self.settings,
            "personal": self.personal_settings,
            "notes": notes,
            "text": self.text(),
        }

    def text(self) -> str:
        settings = self.settings
        suggested = [project.at_root(command) for project in self.projects for command in project.suggested]
        parts = [
            "# Settings for `runner`. Each key is also a flag of `runner start`, and the flag wins.\n"
            "# Commands run in a sandbox, from this folder. Commit this file: it holds nothing of one user's own.\n",
            *(_comment(f"Note: {note}.") for note in self.notes),
            _comment("Runs with no login, before the agent and again before the checks.")
            + _array("setup", _entries(settings["setup"]), "make deps"),
            _comment(_INPUTS) + _array("setup_inputs", _entries(self.inputs), "/deps.lock"),
            _comment("The checks. A verified result passes them in a fresh sandbox, also with the base's tests.")
            + _array("verify", _entries(settings["verify"]) + [f"# {e}" for e in _entries(suggested)], "make test"),
            _comment("JUnit reports that the checks write, to tell which tests ran. pytest and node:test need none.")
            + _array("test_report", _entries(settings["test_report"]), "reports/*.xml"),
            _comment("The only hosts that set-up may reach. They take effect after `runner trust`.")
            + _array(
                "setup_allow_host",
                [f"{_quoted(host)},  # from {printable(source)}" for host, source in self.hosts.found.items()],
                "packages.example.com",
            ),
            _comment("Variables for the sandbox, which sees neither yours nor your package managers' config.")
            + _array("env", _entries(settings["env"]), "NAME=VALUE"),
            _MORE,
        ]
        return "\n".join(parts)


def propose(root: Path, repository: Repository | None, configured: frozenset[str] = frozenset()) -> Proposal:
    """``configured`` names the variables that the user's own config file sets."""
    tree = Tree(root, repository)
    projects = find_projects(tree)
    hosts = find_hosts(tree, projects, configured)
    if repository:
        note_unignored_folders(tree, projects)
    if not any(project.verify for project in projects):
        tree.note("no checks were found, and every run ends as unverified until verify names one")
    return Proposal(projects, find_inputs(tree, projects), hosts, tree.notes, tree.personal_notes)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 108, break_long_words=False, break_on_hyphens=False))


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)  # JSON's escapes are all TOML's too


def _entries(values: list[str]) -> list[str]:
    return [f"{_quoted(value)}," for value in values]


def _array(key: str, lines: list[str], example: str) -> str:
    if not lines:
        return f"# {key} = [{_quoted(example)}]\n"
    return f"{key} = [\n" + "".join(f"    {line}\n" for line in lines) + "]\n"
