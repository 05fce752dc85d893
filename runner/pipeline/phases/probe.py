"""Phase: proving the boundary from inside, before the login crosses."""

import os
import select
import shlex
import socket
from collections import defaultdict
from pathlib import Path

from runner.agents.codex.command import inner_sandbox_arguments
from runner.agents.codex.locate import parse_version
from runner.egress.gateway import Decision, Gateway
from runner.models import ProbeRecord
from runner.outcomes import Outcome
from runner.pipeline import network
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases.agent import codex_program, codex_search_path
from runner.pipeline.phases.sandbox import Guest
from runner.sandbox.protocol import Command
from runner.text import one_line
from runner.units import KIB

_TIMEOUT_S = 60
_OUTPUT_LIMIT = 64 * KIB
# Where their modules are loaded, the kernel puts these unconnected tunnels in every network namespace.
_INERT_INTERFACES = {"lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"}


def prove_boundary(run: Run, guest: Guest) -> None:
    run.enter("probe")
    checks, said = _look(run, guest)
    if run.plan.codex and run.settings.posture == "workspace-write":
        checks["inner_sandbox_starts"], said = _try_inner_sandbox(run, guest)
    guest.record_what_held()
    failed = [name for name, held in checks.items() if not held]
    run.halt_if_cancelled()
    run.record.network.probe = ProbeRecord(passed=not failed, checks=checks)
    if failed == ["inner_sandbox_starts"]:
        reason = f"Codex's own sandbox cannot start in this guest, so use --posture outer: {one_line(said)}"
        raise Halt(Outcome.RUNNER_FAILED, reason)
    if failed:
        raise Halt(Outcome.RUNNER_FAILED, f"the boundary probe failed, so no login crossed: {', '.join(failed)}")


def _look(run: Run, guest: Guest) -> tuple[dict[str, bool], str]:
    name = f"probe-{os.urandom(6).hex()}.invalid"
    decisions: list[Decision] = []
    in_force = guest.sandbox.in_force()
    read_only = [f"ro:{mount.target}" for mount in guest.spec.mounts if not mount.writable and mount in in_force.mounts]
    hidden = [f"hidden:{path}" for path in (run.plan.login_file, run.paths.journal, run.paths.private / "plan.json")]
    if any(run.paths.journal.is_relative_to(mount.target) for mount in run.plan.mounts):
        hidden.remove(f"hidden:{run.paths.journal}")
    script = Path(__file__).with_name("probe.sh").read_text()
    if run.plan.codex:
        script += f"{shlex.quote(codex_program(run))} --version\n"
    policy = network.policy_for(run, run.settings.allow_host)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        network.gateway(run, "probe", policy, watch=decisions.append) as gateway,
    ):
        arguments = [guest.spec.workspace.target, str(listener.getsockname()[1]), name, *read_only, *hidden]
        arguments += [f"outer:{in_force.outer_proxy}"] if in_force.outer_proxy else []
        said = _run(run, guest, ["/bin/sh", "-c", script, "probe", *arguments], gateway, "probe.log")
        waiting = select.poll()
        waiting.register(listener)
        reached_host = bool(waiting.poll(0))
    seen = defaultdict(list)
    for line in said.splitlines():
        key, _, value = line.partition("=")
        seen[key].append(value)
    ran = bool(seen["finished"])
    if in_force.outer_proxy:
        closed = {"outer_proxy_refuses": seen["outer_proxy"] == ["403"]}
    else:
        closed = {"only_loopback": ran and set(seen["interface"]) <= _INERT_INTERFACES}
    return {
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
        **({"codex_version": parse_version(said) == run.plan.versions["codex"]} if run.plan.codex else {}),
    }, said


def _try_inner_sandbox(run: Run, guest: Guest) -> tuple[bool, str]:
    """When it cannot start, Codex runs no command, and still reports success."""
    argv = [codex_program(run), *inner_sandbox_arguments(), "/bin/sh", "-c", "test -w . && echo inner=started"]
    said = _run(run, guest, argv, None, "probe-posture.log")
    return "inner=started" in said.splitlines(), said


def _run(run: Run, guest: Guest, argv: list[str], gateway: Gateway | None, log: str) -> str:
    output, errors = bytearray(), bytearray()
    guest.sandbox.run(
        Command(
            argv,
            timeout=_TIMEOUT_S,
            stdout=lambda chunk: output.extend(chunk[: _OUTPUT_LIMIT - len(output)]),
            stderr=lambda chunk: errors.extend(chunk[: _OUTPUT_LIMIT - len(errors)]),
            cwd=guest.spec.workspace.target,
            env=guest.env,
            first_on_path=codex_search_path(run),
            gateway=gateway,
            should_stop=run.cancelled,
        )
    )
    run.log(log).write_bytes(output + errors)
    return (output + errors).decode(errors="replace")
