"""A mirror serves set-up, and only the team's own gets into `runner.toml`."""

import re
import sys
from pathlib import Path

import pytest
from pip._internal.models.index import PyPI

from runner.features.allow_setup_hosts import allow_setup_hosts
from runner.store.home import Home
from tests.daily_use.registries import PythonIndex

FILES = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.8"\n'
    'dependencies = ["made-up-units"]\n',
    "test_app.py": "import made_up_units, unittest\nclass T(unittest.TestCase):\n    def test(self): pass\n",
    ".gitignore": ".venv\n__pycache__\n",
}


@pytest.mark.parametrize("whose", ["the user's", "the team's"])
def test_set_up_installs_from_the_mirror(rig, tmp_path, whose):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    rig.env["PATH"] = f"{tmp_path / 'bin'}:{rig.env['PATH']}"
    repo = rig.make_repo("app", FILES)
    with PythonIndex() as index:
        url = f"http://127.0.0.1:{index.port}/simple"
        assert rig.run("uv", "lock", "--default-index", url, cwd=repo).code == 0
        lock = (repo / "uv.lock").read_text()
        if whose == "the user's":  # the lock file is then that of a team which uses the public index
            lock = re.sub(r"http://[\d.:]+", "https://files.example.com", lock.replace(url, PyPI.simple_url))
        rig.commit({"uv.lock": lock}, cwd=repo)
        proposal = rig.runner("init", "--json", cwd=repo, env={"UV_DEFAULT_INDEX": url} if "user" in whose else {}).json
        record = rig.runner("prepare", "--trusted", "--json", cwd=repo).json
    assert record["proof"]["base"]["passed"] == 1
    assert ("127.0.0.1" in proposal["text"]) == (whose == "the team's")
    assert proposal["notes"] == []
    assert ("--locked" in proposal["text"]) == (whose == "the team's")


def test_allowing_a_blocked_host_does_not_share_the_users_mirror(rig):
    home = Home(rig.state)
    rig.state.mkdir(exist_ok=True)
    home.config_file.write_text(
        'env = ["PIP_INDEX_URL=https://mirror.example.com"]\nsetup_allow_host = ["mirror.example.com", "a.example.com"]'
    )
    allow_setup_hosts(home, rig.repo, ["b.example.com"])
    assert (rig.repo / "runner.toml").read_text() == 'setup_allow_host = ["a.example.com", "b.example.com"]\n'
