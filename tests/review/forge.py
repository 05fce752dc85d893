"""A double of GitHub: bare repositories, and the few calls of its REST API that the real `gh` makes for `runner pr`.

gh speaks plain HTTP to the host github.localhost, and the double is its proxy, so no request can leave loopback.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from runner.files import remove_tree

HOST = "github.localhost"
TOKEN = "made-up-gh-token"


class Forge:
    def __init__(self, rig):
        self.rig = rig
        self.folder = rig.folder / "forge"
        self.pulls = []
        self.writes = []
        self.on_create = None
        """Called before a pull request is opened. What it returns is the answer instead."""
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        proxy = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"GH_TOKEN": TOKEN, "GH_HOST": HOST, "http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        remove_tree(self.folder)

    def add_remote(self, name, project):
        """With the rig's `main` as it is now."""
        bare = self.folder / project
        self.rig.git("init", "-q", "--bare", "--template=", "-b", "main", bare)
        self.rig.git("config", f"url.{bare.as_uri()}.insteadOf", f"https://{HOST}/{project}.git")
        self.rig.git("remote", "add", name, f"https://{HOST}/{project}.git")
        self.rig.git("push", "-q", name, "main")

    def git(self, *arguments, project="team/app"):
        return self.rig.git(*arguments, cwd=self.folder / project)

    def branches(self, project="team/app"):
        return self.git("for-each-ref", "--format=%(refname:short)", project=project).split()

    def answer(self, method, url, fields):
        parts = urlsplit(url)
        if parts.path == "/":
            return 200, {}
        if parts.path == "/graphql":
            return 200, {"data": {"viewer": {"login": "me"}}}
        project, pulls, number = re.fullmatch(r"/repos/([^/]+/[^/]+)(/pulls)?(?:/(\d+))?", parts.path).groups()
        if method != "GET":
            self.writes.append((method, fields))
        if not pulls:
            return 200, {"owner": {"login": project.partition("/")[0]}}
        if number:
            pull = self.pulls[int(number) - 1]
            pull.update(fields | ({"base": {"ref": fields["base"]}} if "base" in fields else {}))
            return 200, pull
        if method == "GET":
            return 200, [pull for pull in self.pulls if [pull["head"]["label"]] == parse_qs(parts.query)["head"]]
        return (self.on_create and self.on_create()) or self._create(project, fields)

    def _create(self, project, fields):
        owner, _, branch = fields["head"].rpartition(":")
        owner = owner or project.partition("/")[0]
        label = f"{owner}:{branch}"
        if any(pull["head"]["label"] == label and pull["state"] == "open" for pull in self.pulls):
            return 422, {"message": "Validation Failed", "errors": [{"message": "A pull request already exists"}]}
        number = len(self.pulls) + 1
        self.pulls.append(
            fields
            | {
                "number": number,
                "html_url": f"https://{HOST}/{project}/pull/{number}",
                "state": "open",
                "base": {"ref": fields["base"]},
                "head": {"label": label, "sha": self.git("rev-parse", branch, project=f"{owner}/app")},
            }
        )
        return 201, self.pulls[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fields = json.loads(b"".join(self._chunks()) or "{}")
        status, answer = 401, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"token {TOKEN}":
            status, answer = self.server.forge.answer(self.command, self.path, fields)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def _chunks(self):
        """As gh sends what it reads from its standard input."""
        while self.headers["Transfer-Encoding"] == "chunked":
            size = int(self.rfile.readline(), 16)
            yield self.rfile.read(size + 2)[:-2]
            if not size:
                return
        yield self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def log_message(self, *_):
        pass
