"""Phase: proving the boundary from inside, before the login crosses."""

import os
import select
import shlex
import socket
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from runner.agents.protocol import Invocation
from runner.egress.gateway import Decision, Gateway
from runner.models import ProbeRecord
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest
from runner.sandbox.protocol import Command
from runner.text import one_line
from runner.units import KIB

_TIMEOUT_S = 60
_OUTPUT_LIMIT = 64 * KIB
# Where their modules are loaded, the kernel puts these unconnected tunnels in every network namespace.
_INERT_INTERFACES = {"lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"}
# A proxy refuses the tunnel, or grants it and refuses the request inside. A granted tunnel alone is no refusal.
_REFUSALS = (["403 000"], ["200 403"])


def prove_boundary(context: Context, guest: Guest) -> None:
    """What it finds goes into the record of the guest's network. Raises `Halt` unless all of it holds."""
    context.enter("probe")
    installation = context.plan.installation
    checks, last_words = _look(context, guest)
    said = ""
    if installation and (inner := context.agent.inner_sandbox_command(installation, context.settings)):
        # When that cannot start, the agent runs no command, and still reports success.
        argv = [*inner.argv, "/bin/sh", "-c", "test -w . && echo inner=started"]
        said = _run(context, guest, replace(inner, argv=argv), None, "probe-posture.log")
        checks["inner_sandbox_starts"] = "inner=started" in said.splitlines()
    failed = [name for name, held in checks.items() if not held]
    context.halt_if_cancelled()
    guest.network.record.probe = ProbeRecord(passed=not failed, checks=checks)
    if failed == ["inner_sandbox_starts"]:
        reason = f"{context.agent.title}'s own sandbox cannot start in this guest, so use --posture outer"
        raise Halt(Outcome.RUNNER_FAILED, f"{reason}: {one_line(said)}")
    if failed:
        cause = f" ({one_line(last_words)})" if failed == [f"{context.agent.name}_version"] else ""
        raise Halt(Outcome.RUNNER_FAILED, f"the boundary probe failed, so no login crossed: {', '.join(failed)}{cause}")


def _look(context: Context, guest: Guest) -> tuple[dict[str, bool], str]:
    """What holds, and the last thing that was printed, which is the agent's answer to `--version`."""
    plan = context.plan
    agent = context.agent
    name = f"probe-{os.urandom(6).hex()}.invalid"
    decisions: list[Decision] = []
    in_force = guest.started.sandbox.in_force()
    mounts = [mount for mount in guest.started.spec.mounts if mount in in_force.mounts]
    read_only = [f"ro:{mount.target}" for mount in mounts if not mount.writable]
    hidden = [f"hidden:{path}" for path in (plan.login_file, context.paths.journal, context.paths.plan) if path]
    if any(context.paths.journal.is_relative_to(mount.target) for mount in plan.mounts):
        hidden.remove(f"hidden:{context.paths.journal}")
    version = agent.version_command(plan.installation, context.settings) if plan.installation else Invocation([])
    script = Path(__file__).with_name("probe.sh").read_text() + f"{shlex.join(version.argv)}\n"
    policy = guest.network.policy(context.settings.allow_host)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        guest.network.gateway("probe", policy, watch=decisions.append) as gateway,
    ):
        _address, port = listener.getsockname()
        arguments = [guest.workspace.target, str(port), name, *read_only, *hidden]
        arguments += [f"outer:{in_force.outer_proxy}"] if in_force.outer_proxy else []
        probe = replace(version, argv=["/bin/sh", "-c", script, "probe", *arguments])
        said = _run(context, guest, probe, gateway, "probe.log")
        waiting = select.poll()
        waiting.register(listener)
        reached_host = bool(waiting.poll(0))
    seen = defaultdict(list)
    for line in said.splitlines():
        key, _, value = line.partition("=")
        seen[key].append(value)
    ran = bool(seen["finished"])
    if in_force.outer_proxy:
        closed = {"outer_proxy_refuses": seen["outer_proxy"] in _REFUSALS}
    else:
        closed = {"only_loopback": ran and set(seen["interface"]) <= _INERT_INTERFACES}
    checks = {
        "workspace_writable": bool(seen["workspace"]),
        "mounts_read_only": ran and not seen["not_read_only"],
        "mounts_readable": ran and not seen["unreadable"],
        "host_files_hidden": ran and not seen["visible"],
        "no_ssh_agent": ran and not seen["ssh_agent"],
        "not_root": ran and seen["uid"] not in ([], ["0"]),
        "no_capabilities": seen["capabilities"] == ["0" * 16],
        **closed,
        "host_port_closed": ran and not reached_host,
        "unlisted_host_blocked": [decision.allowed for decision in decisions if decision.host == name] == [False],
        **({f"{agent.name}_version": agent.parse_version(said) == plan.versions[agent.name]} if version.argv else {}),
    }
    return checks, said.strip().rpartition("\n")[2]


def _run(context: Context, guest: Guest, invocation: Invocation, gateway: Gateway | None, log: str) -> str:
    output = bytearray()
    errors = bytearray()
    guest.run(
        Command(
            invocation.argv,
            timeout=_TIMEOUT_S,
            stdout=lambda chunk: output.extend(chunk[: _OUTPUT_LIMIT - len(output)]),
            stderr=lambda chunk: errors.extend(chunk[: _OUTPUT_LIMIT - len(errors)]),
            cwd=guest.workspace.target,
            env=invocation.env,
            first_on_path=invocation.first_on_path,
            gateway=gateway,
            should_stop=context.cancelled,
        )
    )
    context.log(log).write_bytes(output + errors)
    return (output + errors).decode(errors="replace")
