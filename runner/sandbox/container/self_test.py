"""Preflight: start one container as a run would, and believe only what it finds inside."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path

from runner.errors import Refusal, RunnerError
from runner.sandbox.container import options
from runner.sandbox.container.options import ContainerConfig
from runner.sandbox.mounts import temporary_folder
from runner.sandbox.protocol import GUEST_SUPPORT, Mount, Requirements
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S, error_text

Seen = dict[str, list[str]]

_CGROUP_FILES = {
    "memory": {"memory.max": 2, "memory/memory.limit_in_bytes": 1},
    "processes": {"pids.max": 2, "pids/pids.max": 1},
    "cpus": {"cpu.max": 2, "cpu/cpu.cfs_quota_us": 1},
}
_CPU_PERIOD_US = 100_000


def run_self_test(config: ContainerConfig, requirements: Requirements, image: str) -> tuple[ContainerConfig, bool]:
    """The config with what the self-test found, and whether the image has Perl."""
    seen = _observe(config, requirements, image)
    name = config.engine.client.name
    tools = ("timeout",) if requirements.snippet else ("git", "timeout")
    missing = [tool for tool in tools if not any(seen[tool])]
    if missing:
        fix = "add git and coreutils or BusyBox to it, or build on it: runner image build --from IMAGE"
        raise Refusal("bad_image", f"the image {image} has no working {' and no '.join(missing)}", fix)
    if seen["NoNewPrivs"] != ["1"] or seen["CapBnd"] != ["0" * 16]:
        raise Refusal("no_sandbox", f"{name} does not drop the guest's privileges", "choose another --backend")
    if requirements.inner_sandbox and seen["namespaces"]:
        message = f"the agent's own sandbox needs a user namespace, which {name} denies to its guests"
        raise Refusal("no_inner_sandbox", message, "use --posture outer, or another --backend")
    enforced = _enforced_limits(config, requirements, seen)
    if lacking := [limit for limit in requirements.limits.required if limit not in enforced]:
        fix = f"leave out --{lacking[0]}, or give {name} that cgroup v2 controller"
        raise Refusal("limit_not_enforced", f"{name} cannot hold a guest to --{lacking[0]} here", fix)
    not_enforced = {
        "seccomp": seen["Seccomp"] != ["2"],
        "selinux_label": config.engine.selinux,
        # Only since 25 does Docker make the file systems that are mounted below a read-only mount read-only too.
        "read_only_submounts": config.engine.is_podman or config.engine.version.split(".")[0].zfill(3) < "025",
    }
    found = {
        "shell": "".join(seen["bash"]) or "/bin/sh",
        "accounts": {file: seen[file] for file in ("passwd", "group")},
        "musl": seen["libc"] == ["musl"],
        "lacks_certificates": not seen["certificates"],
        "limit_mechanisms": enforced,
        "not_enforced": [gap for gap, is_open in not_enforced.items() if is_open],
    }
    return config.model_copy(update=found), any(seen["perl"])


def _observe(config: ContainerConfig, requirements: Requirements, image: str) -> Seen:
    client = config.engine.client
    token = os.urandom(8).hex()
    with temporary_folder(requirements) as folder:
        name = f"runner-trial-{token}"
        (folder / "token").write_text(f"{token}\n")
        if config.uid != os.getuid():
            for path in (folder, folder / "token"):
                os.chown(path, config.uid, config.gid)
        mount = Mount(source=folder, target=f"{GUEST_SUPPORT}/self-test", writable=True)
        script = Path(__file__).with_name("self_test.sh").read_text()
        arguments = [f"--name={name}", *options.for_guest(config, requirements.limits, [mount]), "--entrypoint=/bin/sh"]
        try:
            done = client.try_call("run", "--rm", *arguments, config.image, "-c", script, timeout=CHANGE_TIMEOUT_S)
        except RunnerError as error:
            with contextlib.suppress(RunnerError):
                client.try_call("rm", "--force", "--volumes", name)
            raise Refusal("no_sandbox", error.message, f"restart {client.name}'s engine") from None
        share = f"use an engine on this machine, and let its VM write to {folder.parent}"
        if done.returncode:
            fix = share if str(folder).encode() in done.stderr else "the image needs /bin/sh; check the engine's log"
            raise Refusal("no_sandbox", f"{client.name} cannot start {image}: {error_text(done)}", fix)
        answer = folder / "answer"
        if not answer.is_file() or answer.lstat().st_uid != config.uid:
            raise Refusal("no_sandbox", f"a guest of {client.name} cannot write this machine's files as you", share)
    seen: Seen = defaultdict(list)
    for line in done.stdout.decode(errors="replace").splitlines():
        key, _, value = line.partition("=")
        seen[key].append(value)
    return seen


def _enforced_limits(config: ContainerConfig, requirements: Requirements, seen: Seen) -> dict[str, str]:
    """Engines drop a limit that the kernel lacks with no more than a warning."""
    enforced = {}
    for name, value in config.limit_values(requirements.limits).items():
        most = (value or 0) * (_CPU_PERIOD_US if name == "cpus" else 1) + 1
        for file, version in _CGROUP_FILES[name].items():
            if value and any(found.isdigit() and int(found) <= most for found in seen[file]):
                enforced[name] = f"cgroup v{version}"
    return enforced
