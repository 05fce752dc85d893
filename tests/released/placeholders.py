"""What stored state says of the machine that wrote it, and what stands for that in a fixture.

Several files are named by a hash of a path, so their names differ in each rig. The hashes here are those of format 1,
written out again on purpose: a build that hashes differently no longer finds what the release stored.
"""

import hashlib
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import codex_cli_bin

SETUP = "mkdir -p build && echo dependency > build/dep.txt && echo download > ~/download.txt"
"""The one set-up command whose stored environment gets its right key in another rig."""

_CODEX = Path(codex_cli_bin.__file__).resolve().parent
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_EARLIER_BOOT_ID = "00000000-0000-4000-8000-000000000000"
_IMPOSSIBLE_PID = 2**22  # Linux gives out lower ones only
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")
_LANGUAGES = ("python", "python3", "uv", "node", "npm", "pnpm", "yarn", "bun", "cargo", "go", "ruby", "java", "cc")

# These differ from process to process, so they are known by their place and not by their value.
_BY_PLACE = {
    r'("(?:owner_)?pid": )[1-9]\d*': r"\1{{dead_pid}}",
    r'("(?:crossed_at|since)": )[\d.]+': r"\1{{a_minute_ago}}",
    r'("overlays": )true': r"\1{{has_overlays}}",
    r'/sys/fs/cgroup/(?:(memory|pids|cpu)/)?[^"]*?(runner-(?:exec-)?\d{4}-\d{4}-)': r"{{cgroups}}/\1/\2",
    # The record lists which of the machine's files under /etc were mounted. Nothing reads that list.
    r'\{\s*"source": "/etc/[^}]*\},\s*': "",
}


def put_in(rig):
    """A function that puts placeholders into a text of this rig's."""
    values = sorted(_values(rig).items(), key=lambda pair: -len(pair[1]))

    def replace(text):
        for pattern, placeholder in _BY_PLACE.items():
            text = re.sub(pattern, placeholder, text)
        for name, value in values:
            text = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\w)", "{{" + name + "}}", text)
        return text

    return replace


def fill_in(rig, *, rebooted):
    """A function that fills a text's placeholders in for this rig."""
    values = _values(rig) | {
        "dead_pid": str(_IMPOSSIBLE_PID),
        "a_minute_ago": str(time.time() - 60),
        "has_overlays": json.dumps(_has_overlays(rig)),
        "cgroups": "/sys/fs/cgroup",
    }
    if rebooted:
        values["boot_id"] = _EARLIER_BOOT_ID
    return lambda text: _PLACEHOLDER.sub(lambda match: values[match[1]], text)


def _values(rig):
    git_dir = rig.repo / ".git"
    return {
        "rig": str(rig.folder),
        "codex_package": str(_CODEX),
        "bwrap": _bwrap(rig),
        "model_port": str(rig.model.port),
        "account_port": str(rig.account.port),
        "boot_id": _BOOT_ID.read_text().strip(),
        "toolchain": _toolchain(rig),
        "environment_key": _environment_key(rig),
        "trust_name": _sha256(git_dir)[:24],
        "repository_lock_name": _sha256(git_dir)[:16],
        "queue_name": _sha256(rig.repo)[:16],
        "batch_name": _sha256(f"{rig.folder / 'tasks.toml'}\0{rig.repo}")[:16],
    }


def _bwrap(rig):
    return shutil.which("bwrap", path=rig.env["PATH"]) or str(next(_CODEX.rglob("bwrap")))


def _has_overlays(rig):
    return b"--overlay-src" in subprocess.run([_bwrap(rig), "--help"], capture_output=True, env={}).stdout


def _toolchain(rig):
    found = (shutil.which(name, path=f"{rig.env['PATH']}:/usr/local/bin") for name in _LANGUAGES)
    programs = [Path(program).resolve() for program in found if program]
    return _sha256([[(str(program), program.stat().st_mtime_ns) for program in programs], []])


def _environment_key(rig):
    user = {"NAME": "Test User", "EMAIL": "user@example.com"}
    identity = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in user.items()}
    recipe = [[SETUP], ".", {}, {}, [], "bubblewrap", _toolchain(rig), str(rig.repo / ".git"), identity, None, "\n", []]
    lock_files = {".gitignore": "100644 blob 567609b1234a9b8806c5a05da6c866e480aa148d"}
    return _sha256(json.dumps([recipe, lock_files], sort_keys=True))[:16]


def _sha256(value):
    return hashlib.sha256(str(value).encode()).hexdigest()
