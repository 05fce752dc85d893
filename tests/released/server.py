"""`runner serve` in a rig, and a client for it."""

import json
from pathlib import Path

import urllib3


class Server:
    def __init__(self, rig, *arguments, token=None):
        """Without a ``token``, the server uses the one that it keeps."""
        variables = {"RUNNER_SERVE_TOKEN": token} if token else {}
        self.process = rig.spawn("serve", "--port", "0", "--json", *arguments, env=variables)
        greeting = ""
        for line in self.process.stdout:
            greeting += line
            if line == "}\n":
                break
        self.greeting = json.loads(greeting)
        assert "url" in self.greeting, greeting
        self.token = token or Path(self.greeting["token_file"]).read_text().strip()

    def send(self, method, path, body=None, headers=None):
        headers = {"authorization": f"Bearer {self.token}", **(headers or {})}
        with urllib3.PoolManager(retries=False, timeout=150) as pool:
            return pool.request(method, self.greeting["url"] + path, json=body, headers=headers)

    def submit(self, task, key):
        return self.send("POST", "/webhook/agent-task", {"task": task}, {"idempotency-key": key})

    def wait(self, run_id):
        return self.send("GET", f"/runs/{run_id}?wait=120").json()
