"""A whole rig as one YAML file, and back: its repository, its login and the runner's state.

An entry has a `mode` unless that is the usual one, and at most one of `text`, `bytes`, `link`, `git_object` (a loose
object, not compressed) and `sql` (a database's dump). With none of those it is a folder.
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import stat
import sys
import zlib

import yaml

from evals.rig import ROOT
from tests.released import placeholders

_FILE_MODE = "644"
_FOLDER_MODE = "755"
_LOOSE_OBJECT = re.compile(r"/objects/[0-9a-f]{2}/[0-9a-f]{38,}$")
_THREAD = re.compile(r"/(rollout-[^/]*|thread)\.jsonl$")
# Codex's own databases and skills take a megabyte, and the runner reads none of them.
_LEFT_OUT = re.compile(r"^tmp$|/codex-home/(?!auth\.json$|sessions)")


def store(rig, file):
    put_in = placeholders.put_in(rig)
    entries = {}
    for path in sorted(rig.folder.rglob("*")):
        name = str(path.relative_to(rig.folder))
        if not _LEFT_OUT.search(name) and (entry := _entry(path, put_in)) is not None:
            entries[put_in(name)] = entry
    document = {"account": {"id": rig.account.id, "tokens": rig.account.issued}, "files": entries}
    for trace in (rig.folder.name, str(ROOT), sys.prefix, "/sys/fs/cgroup"):
        assert trace not in repr(document), f"{file.name} would name {trace}: give it a placeholder"
    file.write_text(yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=float("inf")))


def restore(rig, file, *, rebooted=False):
    document = yaml.safe_load(file.read_text())
    fill_in = placeholders.fill_in(rig, rebooted=rebooted)
    rig.account.id = document["account"]["id"]
    rig.account.issued += document["account"]["tokens"]
    shutil.rmtree(rig.repo)
    for name, entry in document["files"].items():
        path = rig.folder / fill_in(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(path, entry, fill_in)


def _entry(path, put_in):
    """``None`` for a folder that its content implies."""
    if path.is_symlink():
        return {"link": put_in(os.readlink(path))}
    mode = f"{stat.S_IMODE(path.stat().st_mode):03o}"
    if not path.is_dir():
        return ({} if mode == _FILE_MODE else {"mode": mode}) | _content(path, put_in)
    if mode != _FOLDER_MODE:
        return {"mode": mode}
    return None if any(path.iterdir()) else {}


def _content(path, put_in):
    assert path.is_file(), f"{path} is a special file"
    if path.suffix == ".sqlite":
        with contextlib.closing(sqlite3.connect(path)) as database:
            [version] = database.execute("PRAGMA user_version").fetchone()
            return {"sql": put_in("\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"]))}
    data = path.read_bytes()
    if _LOOSE_OBJECT.search(str(path)):
        return {"git_object": zlib.decompress(data).decode("latin-1")}
    if b"\0" in data:
        return {"bytes": data}
    return {"text": put_in(_conversation_only(data) if _THREAD.search(str(path)) else data.decode())}


def _conversation_only(thread):
    """A thread without Codex's standing instructions and tools, which are nine tenths of it."""
    lines = []
    for item in map(json.loads, thread.splitlines()):
        payload = item["payload"]
        payload.pop("base_instructions", None)
        if item["type"] in ("session_meta", "response_item") and payload.get("role") != "developer":
            lines.append(json.dumps(item) + "\n")
    return "".join(lines)


def _write(path, entry, fill_in):
    match entry:
        case {"link": target}:
            path.symlink_to(fill_in(target))
            return
        case {"text": text}:
            path.write_text(fill_in(text))
        case {"bytes": data}:
            path.write_bytes(data)
        case {"git_object": content}:
            path.write_bytes(zlib.compress(content.encode("latin-1")))
        case {"sql": script}:
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.executescript(fill_in(script))
        case _:
            path.mkdir(exist_ok=True)
    path.chmod(int(entry.get("mode", _FOLDER_MODE if path.is_dir() else _FILE_MODE), 8))


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_str)
