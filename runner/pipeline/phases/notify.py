"""Phase: posting a run's outcome to a URL. The URL is a secret, so no message here holds a part of it."""

import contextlib
import html
import json
import threading
import time
from typing import Any
from urllib.parse import unquote, urlsplit

from runner.egress.upstream import Routes
from runner.errors import RunnerError
from runner.files import write_atomically
from runner.models import RunRecord
from runner.pipeline.context import Context
from runner.store.home import RunPaths
from runner.text import counted, one_line, some_of
from runner.units import format_duration

DEADLINE_S = 10.0
_RECEIPT_FILE = "notification.json"
_PAUSES_S = (0, 0.5, 1.5)
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
# Slack refuses a text above 3,000 characters, and escaping can make one five times as long.
_SLACK_EXCERPT = 550


def announce(context: Context, record: RunRecord) -> None:
    """A group of candidates posts once, when its winner is known."""
    if not context.plan.group:
        post(context, record)


def post(context: Context, record: RunRecord) -> None:
    """Never raises, and never changes the verdict. The record may be another candidate's, which keeps the receipt."""
    url = context.settings.notify
    paths = context.paths.home.run(record.id)
    verdict = {"state": record.state, "outcome": record.outcome}
    if not url or receipt_of(paths) == verdict | {"problem": None}:  # `recover` can reach one verdict twice
        return
    try:
        problem = deliver(url, message_for(url, context.settings.notify_format, record))
    except Exception as error:
        problem = type(error).__name__
    if problem:
        context.emit("warning", f"the notification was not delivered: {problem}")
    with contextlib.suppress(OSError):
        write_atomically(paths.evidence / _RECEIPT_FILE, json.dumps(verdict | {"problem": problem}).encode())


def receipt_of(paths: RunPaths) -> dict[str, str | None]:
    """How the last notification went. A detached run has no terminal to say it on."""
    try:
        return dict(json.loads((paths.evidence / _RECEIPT_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def message_for(url: str, form: str, record: RunRecord) -> dict[str, Any]:
    if form == "slack" or (form == "auto" and urlsplit(url).hostname in _SLACK_HOSTS):
        return _for_slack(record)
    return record.model_dump(mode="json")


def _for_slack(record: RunRecord) -> dict[str, Any]:
    """Slack finds mentions and links in `text` and in `mrkdwn`, so other people's words go in neither."""
    headline = f"{record.outcome or record.state}: run {record.id}"
    changed = record.changed_files
    lines = {
        "Title": record.title != record.task and record.title,
        "Task": record.task,
        "Best of": record.group and f"{len(record.group.members)} candidates: runner compare {record.group.id}",
        "Why": record.reason,
        "Proof": record.checks and record.proof.level,
        "The agent says": record.handoff and record.handoff.summary,
        "Branch": record.branch,
        "Changed": changed and f"{counted(len(changed), 'file')}: {some_of(changed)}",
        "Flagged": some_of([flag.path for flag in record.flagged_files]),
        "Next": record.next and record.next[0],
    }
    sections = [{"type": "section", "text": _plain(f"{label}: {text}")} for label, text in lines.items() if text]
    blocks = [{"type": "header", "text": _plain(headline)}, *sections]
    return {"text": headline, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _plain(text: str) -> dict[str, object]:
    return {"type": "plain_text", "text": html.escape(one_line(text, _SLACK_EXCERPT), quote=False), "emoji": False}


def deliver(url: str, message: dict[str, Any], deadline_s: float = DEADLINE_S) -> str | None:
    """What went wrong, or ``None``."""
    results: list[str | None] = [f"no answer in {format_duration(deadline_s)}"]

    def send() -> None:
        try:
            results.append(_post(url, json.dumps(message).encode(), deadline_s))
        except RunnerError as error:
            results.append(str(error))
        except Exception as error:
            results.append(type(error).__name__)  # its text may quote the URL

    # A socket's timeout bounds neither a name lookup nor an answer that trickles in. Leaving a thread behind does.
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    sender.join(deadline_s)
    return results[-1]


def _post(url: str, body: bytes, deadline_s: float) -> str | None:
    import urllib3
    from urllib3 import exceptions

    parts = urlsplit(url)
    deadline = time.monotonic() + deadline_s
    headers = {"content-type": "application/json", "user-agent": "sandboxed-runner"}
    if parts.username:
        headers |= urllib3.make_headers(basic_auth=f"{unquote(parts.username)}:{unquote(parts.password or '')}")
    target = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    problem = None
    asked_pause = 0.0
    with Routes.from_environment().pool_for(target) as pool:
        # urllib3's own retries would log the URL.
        for pause in _PAUSES_S:
            if problem and time.monotonic() + max(pause, asked_pause) >= deadline:
                break
            time.sleep(max(pause, asked_pause))
            try:
                reply = pool.request(
                    "POST", target, body=body, headers=headers, timeout=deadline_s + 1,
                    retries=False, redirect=False, preload_content=False,
                )  # fmt: skip
            except exceptions.SSLError:
                return "TLS failed; for a private authority, set SSL_CERT_FILE"
            except exceptions.NameResolutionError:
                problem = "its host name was not found"
            except (exceptions.NewConnectionError, exceptions.ProxyError):
                problem = "no connection could be made"
            except exceptions.ProtocolError:
                return "the connection broke before an answer"  # it may have arrived, so it is not sent again
            else:
                reply.close()
                if reply.status // 100 == 2:
                    return None
                problem = f"the answer was HTTP {reply.status}"
                asked = reply.headers.get("retry-after", "")
                if reply.status != 429 and reply.status < 500:
                    break
                asked_pause = float(asked) if asked.isdecimal() else 0
    return problem
