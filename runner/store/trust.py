"""Which repositories the user trusts with their login, and on what terms."""

import hashlib
import json
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from runner.files import private_folder, write_atomically
from runner.models import Model, now
from runner.store.home import Home
from runner.store.journal import FORMAT, check_format


class Trust(Model):
    format: int = FORMAT
    repository: str
    granted_at: datetime = Field(default_factory=now)
    terms: dict[str, str]
    """A hash of each setting that needs trust. Values can be secret, so they are not stored."""
    remotes: dict[str, str]
    """A hash of each remote's URL, which can hold a password."""

    def changed_terms(self, terms: Mapping[str, Any]) -> list[str]:
        current = _hashes(terms)
        return sorted(key for key in current.keys() | self.terms.keys() if current.get(key) != self.terms.get(key))

    def known_remotes(self, remotes: Mapping[str, str]) -> set[str]:
        return {name for name, digest in _hashes(remotes).items() if digest in self.remotes.values()}


def grant(home: Home, repository: Path, terms: Mapping[str, Any], remotes: Mapping[str, str]) -> Trust:
    trust = Trust(repository=str(repository), terms=_hashes(terms), remotes=_hashes(remotes))
    return _stored(home, trust)


def amend(home: Home, trust: Trust, terms: Mapping[str, Any]) -> Trust:
    """New terms, and no new remotes."""
    return _stored(home, trust.model_copy(update={"terms": _hashes(terms)}))


def _stored(home: Home, trust: Trust) -> Trust:
    private_folder(home.root)
    private_folder(home.trust)
    write_atomically(_file(home, Path(trust.repository)), json.dumps(trust.model_dump(mode="json"), indent=2).encode())
    return trust


def revoke(home: Home, repository: Path) -> None:
    _file(home, repository).unlink(missing_ok=True)


def recorded(home: Home, repository: Path) -> Trust | None:
    path = _file(home, repository)
    try:
        document = json.loads(path.read_bytes())
        check_format(document, path)
        return Trust(**document)
    except (FileNotFoundError, ValueError, AttributeError):
        return None  # a damaged file grants nothing


def _file(home: Home, repository: Path) -> Path:
    return home.trust / f"{hashlib.sha256(bytes(repository)).hexdigest()[:24]}.json"


def _hashes(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest() for key, value in values.items()
    }
