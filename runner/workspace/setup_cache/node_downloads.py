"""What pnpm, Yarn and Corepack have downloaded into a guest's home, without the local packages that lie among it."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator

from runner.guest_tree import GuestTree
from runner.units import MIB

_PNPM = ".local/share/pnpm/store"
# pnpm 10 has the package's name in an index file's, and pnpm 9 only the digest of its tarball.
_PNPM_INDEX = re.compile(r"v10/index/\w\w/\w+-(?!file\+).+@.+\.json|v3/files/\w\w/\w+-index\.json")
_YARN_1 = ".cache/yarn/v6"
_YARN = ".yarn/berry/cache"
_YARN_FROM_REGISTRY = re.compile(r"(?!.*-(file|exec|patch)-[0-9a-f]{10}-\w+\.zip).+-npm-\d.*\.zip")
_COREPACK = ".cache/node/corepack/v1"
_INDEX_LIMIT = 16 * MIB
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def node_downloads(home: GuestTree) -> Iterator[str]:
    yield from _pnpm(home)
    yield from _yarn_1(home)
    yield from (it.path for it in home.entries(_YARN) if it.is_file and _YARN_FROM_REGISTRY.fullmatch(it.name))
    yield from (entry.path for entry in home.walk(_COREPACK) if entry.is_file and "/corepack-" not in entry.path)


def _pnpm(home: GuestTree) -> Iterator[str]:
    for entry in home.walk(_PNPM):
        inside = entry.path.removeprefix(f"{_PNPM}/")
        if entry.is_file and _PNPM_INDEX.fullmatch(inside):
            contents = _pnpm_contents(home.read(entry.path, _INDEX_LIMIT) or b"", inside.partition("/")[0])
            if contents and all(map(home.is_file, contents)):
                yield entry.path
                yield from contents


def _pnpm_contents(index_file: bytes, version: str) -> list[str]:
    """Nothing for a package whose index holds what its install script has built."""
    with contextlib.suppress(*_MALFORMED):
        index = json.loads(index_file)
        paths = []
        for file in () if index.get("sideEffects") else index["files"].values():
            digest = base64.b64decode(file["integrity"].partition("-")[2]).hex()
            suffix = "-exec" if file["mode"] & 0o111 else ""
            paths.append(f"{_PNPM}/{version}/files/{digest[:2]}/{digest[2:]}{suffix}")
        return paths
    return []


def _yarn_1(home: GuestTree) -> Iterator[str]:
    for package in (entry for entry in home.entries(_YARN_1) if entry.name.startswith("npm-")):
        entries = [entry for entry in home.walk(package.path) if entry.is_file or entry.is_link]
        records = [entry.path for entry in entries if entry.name == ".yarn-metadata.json"]
        if records and _is_from_a_server(home.read(min(records, key=len), _INDEX_LIMIT) or b""):
            yield from (entry.path for entry in entries)


def _is_from_a_server(record: bytes) -> bool:
    with contextlib.suppress(*_MALFORMED):
        remote = json.loads(record)["remote"]
        return bool(remote["type"] == "tarball" and remote["reference"].startswith(("http://", "https://")))
    return False
