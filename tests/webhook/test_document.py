"""The OpenAPI document and the server agree on which requests have the right form."""

import json
import re
import sys
import threading
from urllib.parse import urlencode

import jsonschema
import pytest
import urllib3
import uvicorn
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.api import Runner
from runner.config.settings import Settings
from runner.features.webhook.app import build
from runner.features.webhook.dispatch import Dispatcher
from runner.features.webhook.server import listen
from runner.features.webhook.service import Bounds, Service
from runner.features.webhook.tickets import Tickets
from runner.preflight.request import Request
from runner.units import MIB, parse_duration

TOKEN = "made-up-token-0123456789"
TASKS = "/webhook/agent-task"
LONGEST_SNIPPET_S = 100
PAST_THE_FORM = {"queue_full", "no_such_run", "bad_mount"}
"""The server has no room for a task, knows no run, and lacks a folder that snippets need. So nothing ever runs."""


def ecma_pattern(_validator, pattern, value, _schema):
    """Python's `$` also matches before a last newline, and that of a schema does not."""
    if isinstance(value, str) and not re.search(re.sub(r"\$$", r"\\Z", pattern), value):
        yield jsonschema.ValidationError(pattern)


Validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": ecma_pattern})


class Api:
    def __init__(self, pool):
        self.pool = pool
        reply = pool.request("GET", "/openapi.json")
        self.text = reply.data
        self.document = reply.json()

    def allows(self, schema, value):
        return Validator(schema | {"components": self.document["components"]}).is_valid(value)

    def allows_body(self, path, body):
        return self.allows(
            self.document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"], body
        )

    def parameter(self, method, path, name):
        return next(one["schema"] for one in self.document["paths"][path][method]["parameters"] if one["name"] == name)

    def takes(self, method, url, body=None, **headers):
        sent = None if method == "get" else json.dumps(body)
        reply = self.pool.request(method, url, body=sent, headers=self.pool.headers | headers)
        assert reply.status < 500, reply.data
        return reply.json()["error"]["code"] in PAST_THE_FORM


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("document")
    with pytest.MonkeyPatch.context() as patch, listen("127.0.0.1", 0) as listener:
        for name in ("HOME", "CODEX_HOME", "XDG_CONFIG_HOME", "RUNNER_HOME"):
            patch.setenv(name, str(folder / name))
        runner = Runner(folder)
        tickets = Tickets(runner.home, folder / "queue", 0)
        dispatcher = Dispatcher(runner, tickets, Request("", folder, {}), print)
        bounds = Bounds(jobs=1, max_queue=0, max_body=2 * MIB, exec_jobs=1, exec_timeout=LONGEST_SNIPPET_S)
        service = Service(runner, tickets, dispatcher, {"ro": [folder / "missing"]}, bounds, print)
        server = uvicorn.Server(uvicorn.Config(build(service, TOKEN), lifespan="off", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        headers = {"authorization": f"Bearer {TOKEN}"}
        with urllib3.HTTPConnectionPool(*listener.getsockname(), headers=headers, retries=False, timeout=60) as pool:
            yield Api(pool)
        server.should_exit = True
        thread.join()


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=4).map("".join)


ODD = (" ", "\n", "\0", "\x1c", "\x7f", "\xa0", "\u200b", "\u3000", "\ufeff")
EDGES = [None, True, False, [], {}, ["x"], "", "x", *ODD, 0, -0.0, -1, 1e-9, 100, 100.5, 1e300, 10**400]
EDGES += ["0", "0s", "0.0 M0h", "0.01ms", "1.", ".5", "1e3", "-1", "1m30", "1 M 30s\n", "٣", "9999d", " TRUE", "1w"]
EDGES += ["PY", "py\n", "Node", "cobol", "a b", "a\0", "é😀" * 128, "x" * 257]
TIMES = joined("0", "1", "1.5", "30", "1s", "0m", "ms", "M", "h", "d", ".", "-", "e", "true", "False", *ODD)
TEXTS = joined("x", "é", "😀", "sh", "Python", "3", *ODD)
FIELDS = [(TASKS, "task"), (TASKS, "wait"), *(("/exec", name) for name in ("code", "language", "task_id", "timeout"))]
LEAST = {TASKS: {"task": "x"}, "/exec": {"code": "x"}}


def is_too_long_a_text(timeout):
    """No schema can compare such a text with a number, so the description says that."""
    try:
        return isinstance(timeout, str) and parse_duration(timeout) > LONGEST_SNIPPET_S
    except ValueError as error:
        return "ten years" in str(error)


def assert_agree(api, path, body):
    is_allowed = api.allows_body(path, body) and not is_too_long_a_text(body.get("timeout"))
    assert api.takes("post", path, body) == is_allowed, str(body)[:200]


@pytest.mark.parametrize(("path", "field"), FIELDS)
def test_they_agree_on_the_edges_of_each_field(api, path, field):
    assert api.takes("post", path, LEAST[path])
    for value in EDGES:
        assert_agree(api, path, LEAST[path] | {field: value})


@settings(max_examples=120)
@given(st.sampled_from(FIELDS), st.data())
def test_they_agree_on_near_misses(api, where, data):
    path, field = where
    assert_agree(api, path, LEAST[path] | {field: data.draw(TIMES if field in ("wait", "timeout") else TEXTS)})


def test_they_agree_on_the_longest_texts(api):
    schemas = api.document["components"]["schemas"]
    for path, model, field in ((TASKS, "TaskRequest", "task"), ("/exec", "ExecRequest", "code")):
        longest = schemas[model]["properties"][field]["maxLength"]
        assert [api.takes("post", path, {field: "x" * size}) for size in (longest, longest + 1)] == [True, False]
    key = api.parameter("post", TASKS, "Idempotency-Key")
    for text in ("", "k", "k" * 255, "k" * 256):
        assert api.takes("post", TASKS, LEAST[TASKS], **{"idempotency-key": text}) == api.allows(key, text)


def test_tools_that_take_every_document_for_yaml_can_read_it(api):
    assert not yaml.reader.Reader.NON_PRINTABLE.search(api.text.decode())


def test_they_agree_on_what_is_blank(api):
    blank = api.document["components"]["schemas"]["TaskRequest"]["properties"]["task"]["pattern"]
    every = "".join(map(chr, range(sys.maxunicode + 1)))
    assert re.sub(f"{blank}+", "", every) == "".join(filter(str.isspace, every))


@pytest.mark.parametrize(
    ("method", "path", "name", "values"),
    [
        ("get", "/runs/{run_id}", "wait", [value for value in EDGES if value != "1e3"]),  # which is a number there
        ("post", "/runs/{run_id}/cancel", "wait", [True, "10m", "", -1]),
        ("post", TASKS, "wait", [True, "10m", "", -1]),
        ("get", "/runs/{run_id}/report", "format", ["html", "markdown", "HTML", "text", ""]),
    ],
)
def test_they_agree_on_queries(api, method, path, name, values):
    for value in values:
        query = urlencode({name: value if isinstance(value, str) else json.dumps(value)})
        is_taken = api.takes(method, f"{path.format(run_id='none')}?{query}", LEAST[TASKS])
        assert is_taken == api.allows(api.parameter(method, path, name), value), value


def test_neither_takes_a_setting_or_a_body_that_lacks_its_text(api):
    for path, least in LEAST.items():
        fields = {field for route, field in FIELDS if route == path}
        names = sorted({*Settings.model_fields, "candidates"} - fields)
        assert "agent_command" in names
        for body in (None, 0, [], "x", {}, *(least | {name: "x"} for name in names)):
            assert not api.allows_body(path, body), body
            assert not api.takes("post", path, body), body
