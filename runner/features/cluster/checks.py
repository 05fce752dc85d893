"""Preflight for `--ray`: what cannot travel, and whether a cluster answers. It needs no Ray."""

import importlib.util
import socket
from urllib.parse import urlsplit

from runner.credentials.modes import LeaseMode
from runner.errors import Refusal, UsageError, describe
from runner.preflight.login import check_login
from runner.preflight.plan import Plan
from runner.store.home import Home
from runner.text import one_line, some_of

_CONNECT_S = 10


def check_address(address: str) -> tuple[str, int]:
    """Only an address in full: Ray takes other words as leave to search for a cluster, or to start one."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and not parts.username:
            return parts.hostname, parts.port
    except ValueError:
        pass
    fix = "give the one that `ray start --head` printed, such as head.example.com:6379; ray:// is not supported"
    raise UsageError("bad_option", f"--ray {one_line(address)} is not HOST:PORT", fix)


def for_workers(plan: Plan, home: Home) -> Plan:
    settings = plan.settings
    if settings.auth == "copy":
        message = "--auth copy would send your refresh token to a worker"
        raise UsageError("bad_option", message, "with --ray, type --auth lease, broker or none")
    if settings.auth == "broker":  # a worker's broker holds a lease, which no refresh of yours reaches
        lease = plan.login_mode(home, LeaseMode)
        check_login(lease, lease.read(), settings)
    if plan.mounts:
        message = f"--ro and --skill name this machine's files: {some_of([str(m.source) for m in plan.mounts])}"
        raise UsageError("bad_option", message, "leave them out with --ray, and have --setup fetch what is needed")
    if plan.source.partial:
        message = "a partial clone lacks objects that the workers would need"
        raise Refusal("partial_clone", message, "start the batch in a clone made without --filter")
    return plan.without_included_files()


def check_cluster(address: str) -> None:
    """Ray itself keeps trying a wrong address for minutes."""
    if not importlib.util.find_spec("ray"):
        raise Refusal("no_ray", "--ray needs Ray, which is an extra", "in a clone of the runner: pip install '.[ray]'")
    try:
        socket.create_connection(check_address(address), _CONNECT_S).close()
    except OSError as error:
        message = f"no Ray cluster answers at {address}: {describe(error)}"
        raise Refusal("no_cluster", message, f"ray status --address {address}") from None
