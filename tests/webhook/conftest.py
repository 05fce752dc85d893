import json
import threading

import pytest
import urllib3

from runner.features.demo.loopback import LoopbackServer, Reply
from runner.process import wait_until

TOKEN = "made-up-token-0123456789"


class Server:
    """`runner serve` as a process of its own, and a client for it."""

    def __init__(self, rig, args, env, cwd):
        self.log_file = rig.folder / "serve.log"
        with self.log_file.open("a") as log:
            self.process = rig.spawn("serve", "--port", "0", "--json", *args, env=env, stderr=log, cwd=cwd or rig.repo)
        said = ""
        for line in self.process.stdout:
            said += line
            if line == "}\n":
                break
        self.facts = json.loads(said)
        assert "url" in self.facts, said
        self.url = self.facts["url"]
        self.token = env.get("RUNNER_SERVE_TOKEN")

    def send(self, method, path, body=None, *, key=None, headers=None, **options):
        sent = {"authorization": f"Bearer {self.token}", "idempotency-key": key, **(headers or {})}
        options |= {"json": body} if isinstance(body, dict) else {"body": body}
        with urllib3.PoolManager(retries=False, timeout=150) as pool:
            return pool.request(method, self.url + path, headers={k: v for k, v in sent.items() if v}, **options)

    def submit(self, task, key=None, **fields):
        return self.send("POST", "/webhook/agent-task", {"task": task, **fields}, key=key)

    def accepted(self, task, key=None):
        reply = self.submit(task, key)
        assert reply.status == 202, reply.data
        return reply.json()["id"]

    def status(self, run_id):
        return self.send("GET", f"/runs/{run_id}").json()

    def ended(self, run_id):
        return self.send("GET", f"/runs/{run_id}?wait=120").json()

    def cancel(self, run_id, query=""):
        return self.send("POST", f"/runs/{run_id}/cancel{query}")

    def held_because(self, run_id):
        assert wait_until(lambda: self.status(run_id)["waiting_for"], 60), self.status(run_id)
        return self.status(run_id)["waiting_for"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()


@pytest.fixture
def serve(rig):
    def start(*args, env=None, cwd=None):
        return Server(rig, args, {"RUNNER_SERVE_TOKEN": TOKEN} if env is None else env, cwd)

    return start


class Receiver(LoopbackServer):
    """Stands in for Slack, or any other webhook. It gives `replies` in turn, and then 200."""

    def __init__(self):
        super().__init__()
        self.replies = []
        self.answering = threading.Event()
        self.answering.set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/services/made-up-secret-path"

    def answer(self, request):
        self.answering.wait(30)
        return self.replies.pop(0) if self.replies else Reply(200, b"ok")


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made
        made.answering.set()
