"""The webhook's routes, as its OpenAPI document describes them and as they answer."""

from tests.released.private import Shell, hand_off
from tests.released.server import Server
from tests.released.surface import shapes

_TOKEN = "made-up-token-0123456789"
_HEADERS = ("location", "idempotent-replayed", "retry-after")


def facts(rig):
    server = Server(rig, "--trusted", "--max-queue", "1", token=_TOKEN)
    yield from shapes.of_value(server.greeting, "serve $")
    yield from _described(server.send("GET", "/openapi.json").json())
    yield from (fact for place, reply in _replies(rig, server) for fact in _answered(place, reply))


def _described(document):
    """Of what comes back only the statuses are taken from here. The answers themselves show their fields."""
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield f"{route} has the operation id {operation['operationId']}"
            yield from (f"{route} can answer {status}" for status in operation["responses"])
            parameters = operation.get("parameters", [])
            yield f"{route} needs the parameters {sorted(one['name'] for one in parameters if one.get('required'))}"
            inputs = {f"{one['in']} {one['name']}": one["schema"] for one in parameters}
            if "requestBody" in operation:
                inputs["body"] = operation["requestBody"]["content"]["application/json"]["schema"]
            for name, schema in inputs.items():
                yield from shapes.of_schema(schema, document, f"{route} {name}", written_by_user=True)


def _replies(rig, server):
    rig.model.script(Shell("touch ready; sleep 600"), when="Hang")
    rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
    ended = server.send("POST", "/webhook/agent-task", {"task": "Count", "wait": True})
    run_id = ended.json()["id"]
    yield "a task that was waited for", ended
    yield "a run", server.send("GET", f"/runs/{run_id}")
    yield "a report", server.send("GET", f"/runs/{run_id}/report")
    yield "a report as Markdown", server.send("GET", f"/runs/{run_id}/report?format=markdown")

    hanging = server.submit("Hang", "hanging").json()["id"]
    rig.wait_for_file("ready")
    queued = server.submit("Count", "queued")
    yield "a queued task", queued
    yield "the open tasks", server.send("GET", "/runs")
    yield "a full queue", server.submit("Count", "too many")
    yield "a reused key", server.submit("Another task", "queued")
    yield "the report of a queued task", server.send("GET", f"/runs/{queued.json()['id']}/report")
    yield "a cancelled task", server.send("POST", f"/runs/{queued.json()['id']}/cancel")
    yield "a cancelled run", server.send("POST", f"/runs/{hanging}/cancel?wait=true")

    snippet = {"code": "print(eval('6 * 7'))", "language": "python", "task_id": "count", "timeout": "10s"}
    yield "a snippet", server.send("POST", "/exec", snippet)
    yield "an unknown run", server.send("GET", "/runs/0101-0000-aaaa")
    yield "an empty task", server.submit(" ", "empty")
    yield "an unknown field", server.send("POST", "/webhook/agent-task", {"task": "Count", "colour": "green"})
    yield "a wrong token", server.send("GET", "/runs", headers={"authorization": "Bearer wrong"})


def _answered(place, reply):
    media_type = reply.headers["content-type"].partition(";")[0]
    yield f"{place} has the status {reply.status}"
    yield f"{place} is {media_type}"
    yield from (f"{place} has the header {name}" for name in _HEADERS if name in reply.headers)
    if media_type == "application/json":
        # The fields of a record are held by the commands' output.
        yield from (fact for fact in shapes.of_value(reply.json(), f"{place} $") if fact.startswith(place))
    if reply.status >= 400:
        yield f"{place} has the code {reply.json()['error']['code']}"
