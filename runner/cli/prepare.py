"""`runner prepare`."""

from pathlib import Path

from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, confirm, say
from runner.cli.summary import exit_code_of, report
from runner.cli.trust import ask_for_trust
from runner.config.layers import REPOSITORY_FILE
from runner.features.allow_setup_hosts import allow_setup_hosts, blocked_hosts
from runner.preflight.planner import Preflight
from runner.preflight.request import Request
from runner.runs.supervisor import execute_plan
from runner.store.home import Home


@options.with_settings(only=(*options.SETUP_KEYS, "env", "lock_wait"))
def prepare(
    flags: options.Flags, base: options.Base = None, trusted: options.Trusted = False, as_json: AsJson = False
) -> int:
    """Run the set-up once, so that later runs start from its result, or from its downloads."""
    home = Home.current()
    while True:
        flags["reuse_setup"] = True
        request = Request("Prepare the environment", Path.cwd(), flags, base, trusted=trusted, kind="prepare")
        plan = Preflight(request, home, ask=ask_for_trust).plan()
        with progress() as listener:
            record = execute_plan(home, plan, listener)
        if hosts := blocked_hosts(record):
            say("Set-up failed, and it was kept from these hosts:\n  " + "\n  ".join(hosts), err=True)
        if not hosts or not confirm(f"Add them to setup_allow_host in {REPOSITORY_FILE}, and try again?"):
            break
        allow_setup_hosts(home, Path.cwd(), hosts)
        flags["setup_allow_host"] = [*plan.settings.setup_allow_host, *hosts]
    document = record.model_dump(mode="json")
    report(document, as_json=as_json)
    return exit_code_of(document)
