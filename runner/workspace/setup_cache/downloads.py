"""Picking what package managers have downloaded out of a guest's home.

They keep builds in the same caches, and a build of the project's old code must never stand in for its new code.
So only the parts that are known to hold what a server sent are taken.
"""

import base64
import contextlib
import json
import posixpath
import re
from collections.abc import Iterator

from runner.guest_tree import GuestTree
from runner.units import MIB
from runner.workspace.setup_cache.jvm_downloads import jvm_downloads
from runner.workspace.setup_cache.node_downloads import node_downloads

_ONLY_DOWNLOADS = (
    ".cache/pip/http",
    ".cache/pip/http-v2",
    ".cargo/registry/cache",
    ".cargo/registry/index",
    "go/pkg/mod/cache/download",
)
_NPM = ".npm/_cacache"
_UV = ".cache/uv"


def take_downloads(home: GuestTree, draft: GuestTree, *, share: bool) -> bool:
    """Put them at the same paths in ``draft``, and return whether there were any.

    ``share`` makes hard links of the files, for a home that no guest will ever change again.
    """
    whole = (path for folder in _ONLY_DOWNLOADS for path in _files(home, folder))
    paths = dict.fromkeys([*whole, *_npm(home), *_uv(home), *node_downloads(home), *jvm_downloads(home)])
    for path in paths:
        (home.hard_link if share else home.copy)(path, draft, path)
    return bool(paths)


def _files(home: GuestTree, folder: str) -> Iterator[str]:
    return (entry.path for entry in home.walk(folder) if entry.is_file)


def _npm(home: GuestTree) -> Iterator[str]:
    """Answers to HTTP requests. What `npm pack` or a `file:` dependency gave is filed under other keys."""
    for path in _files(home, f"{_NPM}/index-v5"):
        if contents := [content for content in _npm_contents(home.read(path, MIB) or b"") if home.is_file(content)]:
            yield path
            yield from contents


def _npm_contents(index_file: bytes) -> Iterator[str]:
    for line in index_file.split(b"\n"):
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            entry = json.loads(line.partition(b"\t")[2])
            if entry["key"].startswith("make-fetch-happen:"):
                for algorithm, encoded in re.findall(r"(sha\d+)-([\w+/=]+)", entry["integrity"]):
                    digest = base64.b64decode(encoded).hex()
                    yield f"{_NPM}/content-v2/{algorithm}/{digest[:2]}/{digest[2:4]}/{digest[4:]}"


def _uv(home: GuestTree) -> Iterator[str]:
    """Index pages, and each wheel that has an `.http` record. Built wheels are unpacked among those, but have none."""
    for bucket in home.entries(_UV):
        if bucket.name.startswith("simple-v"):
            yield from _files(home, bucket.path)
        elif bucket.name.startswith("wheels-v"):
            for path in _files(home, bucket.path):
                if path.endswith(".msgpack"):
                    yield path
                elif path.endswith(".http") and (archive := _uv_archive(home, path.removesuffix(".http"))):
                    yield path
                    yield path.removesuffix(".http")
                    yield from _files(home, archive)


def _uv_archive(home: GuestTree, link: str) -> str | None:
    try:
        target = home.read_link(link)
    except OSError:
        return None
    archive = posixpath.join(_UV, *target.split("/")[-2:])
    return archive if archive.startswith(f"{_UV}/archive-v") and home.is_folder(archive) else None
