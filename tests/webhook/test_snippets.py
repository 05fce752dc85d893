"""`POST /exec`."""

import os
from concurrent.futures import ThreadPoolExecutor


def test_snippets_run_within_the_servers_bounds_and_get_nothing_of_the_agents(rig, serve):
    shared = rig.folder / "shared"
    shared.mkdir()
    server = serve("--trusted", "--exec-timeout", "20", "--memory", "300m", "--env", "NAME=value", "--ro", shared)

    def run(**body):
        return server.send("POST", "/exec", body)

    code = (
        f"import os; print([n for n in ('NAME', 'RUNNER_SERVE_TOKEN') if n in os.environ], os.path.exists('{shared}'))"
    )
    result = run(code=code, task_id="ticket-7").json()
    assert result["status"] == "success"
    assert result["stdout"] == "[] False\n"
    assert result["task_id"] == "ticket-7"
    assert result["limits"]["timeout"]["value"] == 20
    assert result["limits"]["memory"]["value"] == 300 * 2**20
    assert (
        result.keys()
        == server.send("GET", "/openapi.json").json()["components"]["schemas"]["Execution"]["properties"].keys()
    )
    failed = run(code="echo no >&2; exit 7", language="shell")
    assert failed.status == 200
    assert failed.json()["exit_code"] == 7
    assert failed.json()["stderr"] == "no\n"
    assert run(code="sleep 60", language="shell", timeout="300ms").json()["status"] == "timeout"

    refused = [
        {"timeout": 21},
        {"timeout": 0},
        {"language": "cobol"},
        {"files": ["/etc"]},
        {"allow_host": ["a.invalid"]},
    ]
    assert [run(code="1", **fields).status for fields in refused] == [422] * len(refused)
    assert server.send("POST", "/exec", b'{"code": "\\ud800"}').status == 422


def test_more_snippets_than_may_wait_get_429(serve):
    server = serve("--trusted", "--max-queue", "1")
    room = os.cpu_count() + 1

    def run(number):
        return server.send("POST", "/exec", {"code": f"sleep 2; echo {number}", "language": "shell"})

    with ThreadPoolExecutor(room + 2) as pool:
        replies = list(pool.map(run, range(room + 2)))
    assert sorted(reply.status for reply in replies) == [200] * room + [429] * 2
    assert all(reply.json()["stdout"] == f"{number}\n" for number, reply in enumerate(replies) if reply.status == 200)
