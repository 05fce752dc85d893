import subprocess
import sys

import pytest

from evals.rig import ROOT
from runner.config.keywords import Options
from runner.config.layers import Layers
from runner.config.settings import Settings
from runner.config.task import TASK_LIMIT, read_task
from runner.errors import UsageError


def test_a_flag_beats_the_environment_which_beats_the_repository_which_beats_the_user(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text("model='user'\neffort='user'\ntimeout=1\nidle_timeout='1h30m'")
    (tmp_path / "runner.toml").write_text("model='repo'\neffort='repo'\ntimeout=2")
    for name, value in {"RUNNER_MODEL": "env", "RUNNER_EFFORT": "env", "RUNNER_OS": "Linux"}.items():
        monkeypatch.setenv(name, value)
    settings = Layers.read(tmp_path, {"model": "flag"}, tmp_path).settle(trusted=True)
    assert (settings.model, settings.effort, settings.timeout, settings.idle_timeout) == ("flag", "env", 2, 5400)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_work(tmp_path, encoding):
    (tmp_path / "runner.toml").write_bytes('verify = ["é"]\r\nidle-timeout = 5\r\n'.encode(encoding))
    settings = Layers.read(tmp_path, {}, tmp_path).settle(trusted=False)
    assert (settings.verify, settings.idle_timeout) == (["é"], 5)
    (tmp_path / "task").write_bytes("é\r\nmore\r\n".encode(encoding))
    assert read_task(None, str(tmp_path / "task")) == "é\nmore"


@pytest.mark.parametrize(
    ("text", "cause", "fix"),
    [
        (b"verfy = 'x'", "verfy", "rename it to verify"),
        (b"trusted = true", "trusted", "type --trusted"),
        (b"[runner]\nmodel = 'x'", "runner", "top level"),
        (b"timeout = '5 years'", "not a duration", "10m"),
        (b"timeout = 0", "greater than 0", "timeout"),
        (b"memory = 512", "too little", "512m"),
        (b"auth = 'steal'", "'copy'", "auth"),
        (b"model = \n", "line 1", "correct"),
        (b"\nmodel = '\xe9'", "line 2", "UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_the_cause_and_the_fix(tmp_path, text, cause, fix):
    (tmp_path / "runner.toml").write_bytes(text)
    with pytest.raises(UsageError) as raised:
        Layers.read(tmp_path, {}, tmp_path)
    assert "runner.toml" in raised.value.message and cause in raised.value.message and fix in raised.value.fix


def test_a_task_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="1,000,000"):
        read_task("x" * (TASK_LIMIT + 1), None)


def test_the_python_call_and_the_docs_know_every_setting():
    assert Options.__annotations__.keys() == Settings.model_fields.keys()
    page = (ROOT / "docs/reference/config.md").read_text()
    assert [key for key in Settings.model_fields if f"`{key}`" not in page] == []


def test_the_published_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "schemas/generate.py", tmp_path], check=True)
    made = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert made and made == {name: (ROOT / "schemas" / name).read_text() for name in made}, "run: make schemas"
