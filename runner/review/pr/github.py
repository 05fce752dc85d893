"""Pull requests, through the user's `gh`, which alone holds their token.

It calls `gh api`, and not `gh pr`, whose queries name fields that GitHub retires while distributions ship an old gh.
"""

import json
import os
import re
import shutil
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import Any
from urllib.parse import quote, urlencode

from runner.errors import RunnerError
from runner.process import capture
from runner.text import one_line

_URL = re.compile(
    r"(?:(?P<scheme>https?|git|(?:git\+)?ssh)://(?:[^/]*@)?(?P<host>\w[\w.-]*)(?::\d+)?/"
    r"|(?:[^/@:]+@)?(?P<ssh_host>\w[\w.-]*):/?)"
    r"(?P<owner>\w[\w.-]*)/(?P<name>[\w.-]+?)(?:\.git)?/?"
)
_TIMEOUT_S = 90
_FOR_TERMINALS = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG")


@dataclass(frozen=True)
class Project:
    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: str
    """`open`, `closed` or `merged`."""
    is_draft: bool
    title: str
    body: str
    base: str
    head_commit: str

    @classmethod
    def of(cls, answer: dict[str, Any]) -> "PullRequest":
        return cls(
            number=answer["number"],
            url=answer["html_url"],
            state="merged" if answer.get("merged_at") else answer["state"],
            is_draft=bool(answer.get("draft")),
            title=answer["title"],
            body=answer["body"] or "",
            base=answer["base"]["ref"],
            head_commit=answer["head"]["sha"],
        )


def project_at(url: str) -> Project | None:
    """``None`` for a folder, and for whatever else is not of the form HOST/OWNER/NAME."""
    match = _URL.fullmatch(url)
    if not match:
        return None
    host = match["host"] or match["ssh_host"]
    if (match["scheme"] or "ssh").endswith("ssh"):
        host = _behind_ssh_alias(host)
    return Project(re.sub(r"^(ssh|www)\.(?=github\.com$)", "", host.lower()), match["owner"], match["name"])


def _behind_ssh_alias(host: str) -> str:
    """People with two accounts name the host `github-work` or the like. `ssh -G` connects to nothing."""
    settings = capture(["ssh", "-G", host], timeout=_TIMEOUT_S).stdout if shutil.which("ssh") else b""
    match = re.search(r"(?m)^hostname (\S+)$", os.fsdecode(settings))
    return match[1] if match else host


@dataclass(frozen=True)
class GitHub:
    source: Project
    """It has the branch."""
    target: Project

    def why_unusable(self) -> str | None:
        if not shutil.which("gh"):
            return "gh is not installed"
        # This also keeps the description from a host that is no GitHub.
        if _gh("auth", "status", "--hostname", self.target.host).returncode:
            return f"`gh auth status --hostname {self.target.host}` fails"
        return None

    def get(self, number: int) -> PullRequest:
        return PullRequest.of(self._api("GET", f"repos/{self.target}/pulls/{number}"))

    def find(self, branch: str, commit: str) -> PullRequest | None:
        """One that was opened by hand, or just before a kill. A closed one of other commits only shares the name."""
        query = urlencode({"head": f"{self._source_owner()}:{branch}", "state": "all"})
        found = [PullRequest.of(answer) for answer in self._api("GET", f"repos/{self.target}/pulls?{query}")]
        still_open = [pull for pull in found if pull.state == "open"]
        return next(iter(still_open or [pull for pull in found if pull.head_commit == commit]), None)

    def create(self, branch: str, **fields: object) -> PullRequest:
        if self.source == self.target:
            fields["head"] = branch
        else:
            fields["head"] = f"{self._source_owner()}:{branch}"
            if self.source.owner == self.target.owner:  # the owner alone does not tell the two apart
                fields["head_repo"] = str(self.source)
        return PullRequest.of(self._api("POST", f"repos/{self.target}/pulls", fields))

    def update(self, number: int, fields: dict[str, str]) -> PullRequest:
        return PullRequest.of(self._api("PATCH", f"repos/{self.target}/pulls/{number}", fields))

    def compare_url(self, base: str, branch: str) -> str:
        """The page on which a person opens the pull request."""
        head = branch if self.source == self.target else f"{self.source.owner}:{branch}"
        return f"https://{self.target.host}/{self.target}/compare/{quote(base)}...{quote(head, safe='/:')}?expand=1"

    def _source_owner(self) -> str:
        """A remote's URL goes on working after its repository has changed hands."""
        return str(self._api("GET", f"repos/{self.source}")["owner"]["login"])

    def _api(self, method: str, path: str, fields: object = None) -> Any:
        options = ("--hostname", self.target.host, "--method", method, *(["--input", "-"] if fields else []))
        done = _gh("api", *options, path, stdin=json.dumps(fields).encode() if fields else b"")
        if done.returncode:
            # GitHub's reason for refusing a field is only in its answer.
            said = b" ".join([done.stderr, done.stdout]).decode(errors="replace")
            raise RunnerError("gh_failed", one_line(said, 600), "put that right, and run the same command again")
        return json.loads(done.stdout)


def _gh(*arguments: str, stdin: bytes = b"") -> "CompletedProcess[bytes]":
    env = {name: value for name, value in os.environ.items() if name not in _FOR_TERMINALS}
    return capture(["gh", *arguments], timeout=_TIMEOUT_S, stdin=stdin, env=env | {"GH_NO_UPDATE_NOTIFIER": "1"})
