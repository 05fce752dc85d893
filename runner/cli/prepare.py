"""`runner prepare`."""

from runner.api import Runner
from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, confirm, say
from runner.cli.summary import show_result
from runner.cli.trust import ask_for_trust
from runner.config.layers import REPOSITORY_FILE
from runner.features.allow_setup_hosts import allow_setup_hosts, blocked_hosts
from runner.preflight.request import Request


@options.with_settings("prepare")
def prepare(
    flags: options.Flags, base: options.Base = None, trusted: options.Trusted = False, as_json: AsJson = False
) -> int:
    """Run the set-up once, so that later runs start from its result or its downloads. Then try the checks."""
    runner = Runner()
    while True:
        plan = runner.plan(Request.to_prepare(runner.repo, flags, base, trusted=trusted), ask=ask_for_trust)
        with progress() as listener:
            record = runner.execute(plan, listener)
        if hosts := blocked_hosts(record):
            say("Set-up failed, and these hosts were blocked:\n  " + "\n  ".join(hosts), err=True)
        if not hosts or not confirm(f"Add them to setup_allow_host in {REPOSITORY_FILE}, and try again?"):
            return show_result(record, as_json=as_json)
        allow_setup_hosts(runner.home, runner.repo, hosts)
        flags["setup_allow_host"] = [*plan.settings.setup_allow_host, *hosts]
