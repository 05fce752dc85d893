"""Preflight for `--setup-env`: the values, and which set-ups may have them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import Field

from runner.config.layers import Layers
from runner.config.settings import Settings
from runner.credentials.secrets import LONGEST, SHORTEST, Secrets
from runner.errors import Refusal, UsageError
from runner.models import StoredModel
from runner.preflight import grants
from runner.preflight.own_commit import has_uncommitted_config, is_users_own
from runner.preflight.request import Request
from runner.text import storable
from runner.workspace.source import Source
from runner.workspace.user_repo.repository import Repository

_LOGIN_IN_URL = re.compile(r"://(?:[^\s/:@]*:)?([^\s/@]+)@")


class SetupSecrets(StoredModel):
    values: dict[str, str] = Field(default={}, repr=False)
    for_base: bool = False
    """Whether the set-up of the base gets them, which is so where no agent has had a hand in it."""
    for_any_code: list[str] = []
    """The names that the user has typed for the set-up of an agent's code too."""

    def given_to(self, *, is_base: bool) -> dict[str, str]:
        gets_all = is_base and self.for_base
        return {name: value for name, value in self.values.items() if gets_all or name in self.for_any_code}

    @property
    def searched(self) -> list[str]:
        return [text for value in self.values.values() for text in _forms_of(value)]


def names_in(settings: Settings) -> list[str]:
    return sorted({*settings.setup_env, *settings.result_setup_env}) if settings.setup else []


def refuse_for_untrusted(settings: Settings) -> None:
    if settings.setup_env or settings.result_setup_env:
        flag = "--setup-env" if settings.setup_env else "--result-setup-env"
        raise UsageError("bad_option", "untrusted code is passed no secret", f"leave out {flag}")


def find(
    request: Request, settings: Settings, layers: Layers, repository: Repository | None, source: Source
) -> SetupSecrets:
    """For a trusted run. A value that its first set-up does not get need not be there."""
    for_base = _is_own_base(request, source) and _are_own_commands(request, layers, repository, source)
    for_any_code = [] if request.kind == "shell" else settings.result_setup_env
    needed = names_in(settings) if for_base and not request.parent else for_any_code
    values = {name: _value_of(name) for name in names_in(settings) if name in needed or os.environ.get(name)}
    return SetupSecrets(values=values, for_base=for_base, for_any_code=for_any_code)


def refuse_if_given_away(secrets: SetupSecrets, given: Sequence[str], included: Mapping[str, Path]) -> None:
    """``given`` is all the text that comes with the request, and ``included`` the files. The agent gets both."""
    for name, value in secrets.values.items():
        wanted = Secrets.of(_forms_of(value))
        if wanted.found_in("\n".join(given).encode(errors="replace")):
            message = f"the task, --env or another option holds the value of {name}, which is for set-up alone"
            raise Refusal("credential_in_request", message, f"take it out; a set-up command can say ${name}")
        for path, real in included.items():
            if wanted.found_in(real.read_bytes()):
                message = f"{path}, from .worktreeinclude, holds the value of {name}, which is for set-up alone"
                raise Refusal("credential_in_request", message, "take it out of that file, or the file off the list")


def _is_own_base(request: Request, source: Source) -> bool:
    if request.kind == "shell" and request.parent:
        return False
    if request.kind == "check" and not request.warm:  # `apply --verify`, whose base is the merge
        return False
    if source.kind != "worktree":
        return not request.parent  # an agent has had the folder, and a follow-up reads its runner.toml anew
    if request.is_delegated and source.include_dirty and source.uncommitted:
        return False
    return is_users_own(source, request.parent.base_commit if request.parent else str(source.base_commit))


def _are_own_commands(request: Request, layers: Layers, repository: Repository | None, source: Source) -> bool:
    """Trust does not cover `setup`, and the checkout that gives it need not be the base."""
    if not repository or layers.origin("setup") != "repository":
        return True
    if request.is_delegated and has_uncommitted_config(repository):
        return False
    head = repository.commit_of("HEAD")
    return not head or is_users_own(Source.of(repository, kind="worktree"), head)


def _value_of(name: str) -> str:
    def refusal(cause: str, fix: str) -> Refusal:
        return Refusal("bad_variable", f"--setup-env {name}: {cause}", fix)

    if not os.environ.get(name):
        raise refusal("it is not set here", "export it")
    try:
        value = grants.variable(name).value
    except Refusal:
        raise refusal("the sandbox decides this variable", "leave it out") from None
    if not SHORTEST <= len(value.strip()) <= LONGEST or storable(value) != value:
        cause = f"only text of {SHORTEST} to {LONGEST} characters can be searched for in what set-up leaves"
        raise refusal(cause, f"if it is no secret, such as a user name, pass it with --env {name}")
    return value


def _forms_of(value: str) -> Iterator[str]:
    """A tool may keep an index's password without the address, and a token escaped in one."""
    for text in (value.strip(), *_LOGIN_IN_URL.findall(value)):
        yield from dict.fromkeys((text, unquote(text), quote(text, safe="")))
