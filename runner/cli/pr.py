"""`runner pr`."""

import functools
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from runner.api import Runner
from runner.cli.apply import announce_proof
from runner.cli.options import option
from runner.cli.output import AsJson, RunId, can_ask, confirm, say, say_json, say_rows
from runner.config.help_groups import HelpGroup
from runner.errors import RunnerError, UsageError
from runner.process import Cancellation, cancelled_by_signals

if TYPE_CHECKING:
    from runner.review.pr.publish import Proposal

_where = functools.partial(option, group=HelpGroup.SOURCE)
_allow = functools.partial(option, group=HelpGroup.LOGIN)
_other = functools.partial(option, group=HelpGroup.OTHER)


def pr(
    run: RunId,
    draft: Annotated[bool, option("--draft", help="Open it as a draft.")] = False,
    title: Annotated[str | None, option("--title", metavar="TEXT", help="Its title. Default: the agent's.")] = None,
    dry_run: Annotated[bool, option("--dry-run", help="Show what would be published, and stop.")] = False,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask before pushing.")] = False,
    as_json: AsJson = False,
    remote: Annotated[
        str | None, _where("--remote", metavar="NAME", help="The remote to push to, such as your fork.")
    ] = None,
    base: Annotated[str | None, _where("--base", metavar="[REMOTE/]BRANCH", help="The branch to merge into.")] = None,
    branch: Annotated[
        str | None, _where("--branch", metavar="NAME", help="The new branch. Default: from the title.")
    ] = None,
    new: Annotated[bool, _where("--new", help="Open another, and leave the earlier one alone.")] = False,
    squash: Annotated[bool, _other("--squash", help="Make one commit, not one for each of the agent's.")] = False,
    message: Annotated[
        str | None,
        _other("--message", "-m", metavar="TEXT", help="The commit's message. Implies --squash."),
    ] = None,
    no_hooks: Annotated[bool, _other("--no-hooks", help="Run none of your git hooks.")] = False,
    allow_failed: Annotated[bool, option("--allow-failed", help="Publish the result of a run that failed.")] = False,
    allow_ci_changes: Annotated[
        bool, _allow("--allow-ci-changes", help="Push changed CI files, which run with CI's secrets.")
    ] = False,
    allow_untrusted: Annotated[
        bool, _allow("--allow-untrusted", help="Publish the result of an untrusted run.")
    ] = False,
) -> int:
    """Push a run's result on a branch of its own, as you, and open a pull request. A follow-up updates it."""
    from runner.review.pr.flow import proposed
    from runner.review.pr.options import PrOptions

    texts = {"--title": title, "--message": message, "--remote": remote, "--base": base, "--branch": branch}
    for flag, text in texts.items():
        if text is not None and not text.strip():
            raise UsageError("bad_option", f"{flag} is empty", "give it a value, or leave it out")
    options = PrOptions(
        remote=remote,
        base=base,
        branch=branch,
        new=new,
        title=title,
        draft=draft,
        squash=squash,
        message=message,
        hooks=not no_hooks,
        allow_failed=allow_failed,
        allow_ci_changes=allow_ci_changes,
        allow_untrusted=allow_untrusted,
        interactive=can_ask(),
    )
    runner = Runner()
    record = runner.handle(run).record
    announce_proof(record, may_ask=False)
    cancellation = Cancellation()
    with proposed(
        record, runner.home, cwd=Path.cwd(), options=options, on_line=_say_line, cancellation=cancellation
    ) as publisher:
        proposal = publisher.proposal
        _show_proposal(proposal, with_body=dry_run or not yes, err=as_json or not dry_run)
        warned = list(proposal.warnings)
        if not dry_run:
            if not (yes or confirm("Publish this?")):
                fix = f"runner report {record.id}" if options.interactive else "with no terminal to ask on, add --yes"
                raise RunnerError("declined", "nothing was pushed", fix)
            with cancelled_by_signals(cancellation):
                publisher.publish()
    if as_json:
        say_json(asdict(proposal))
    elif not dry_run:
        _show_outcome(proposal)
        say_rows(("warnings", warning) for warning in proposal.warnings if warning not in warned)
    return 0


def _say_line(line: str) -> None:
    say(f"  {line}", err=True)


def _show_proposal(proposal: "Proposal", *, with_body: bool, err: bool) -> None:
    branch = f"{proposal.remote}/{proposal.branch}"
    rows = [("title", proposal.title), *([("body", proposal.body)] if with_body else [])]
    rows.append(("push", f"{branch}, in place of the commits that it has" if proposal.forced else branch))
    rows.append(("into", f"{proposal.target}/{proposal.base}"))
    if proposal.url:
        rows.append(("updates", proposal.url))
    for commit in proposal.commits:
        rows.append(("commits", f"{commit.id[:10] if commit.id else 'new':<10}  {commit.subject}"))
    if not proposal.commits:
        rows.append(("commits", "none that the remote lacks"))
    if proposal.by_hand:
        rows.append(("warnings", f"{proposal.by_hand}, so this only pushes the branch"))
    say_rows([*rows, *(("warnings", warning) for warning in proposal.warnings)], err=err)


def _show_outcome(proposal: "Proposal") -> None:
    if proposal.url:
        say(f" {proposal.url}", lead=f"{proposal.status}:", colour="green")
        return
    say(f" {proposal.remote}/{proposal.branch}. Open its pull request by hand:", lead="pushed:", colour="yellow")
    where = proposal.compare_url or f"your forge, from {proposal.branch} into {proposal.base}"
    say_rows([("at", where), ("title", proposal.title), ("body", str(proposal.body_file))])
    if proposal.compare_url:
        say_rows([("or", f"install gh, run `gh auth login`, and then: runner pr {proposal.id}")])
