import subprocess
import sys

import pytest
from pydantic import ValidationError

from evals.rig import ROOT
from runner.config.declaration import Trust, declarations_of, setting
from runner.config.keywords import Options
from runner.config.layers import Layers
from runner.config.settings import Settings, keys_with, paths_in
from runner.config.task import TASK_LIMIT, read_task
from runner.errors import UsageError
from runner.snippets import settings as snippets
from runner.store.home import Home
from runner.units import MIB


def layers_in(folder, **flags):
    return Layers.read(folder, flags, folder, folder / "config.toml")


def test_a_flag_beats_the_environment_which_beats_the_repository_which_beats_the_user(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("model='user'\neffort='user'\ntimeout=1\nidle_timeout='1h30m'")
    (tmp_path / "runner.toml").write_text("model='repo'\neffort='repo'\ntimeout=2")
    for name, value in {"RUNNER_MODEL": "env", "RUNNER_EFFORT": "env", "RUNNER_OS": "Linux"}.items():
        monkeypatch.setenv(name, value)
    settings = layers_in(tmp_path, model="flag").merge(trusted=True)
    assert settings.model == "flag"
    assert settings.effort == "env"
    assert settings.timeout == 2
    assert settings.idle_timeout == 5400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_work(tmp_path, encoding):
    (tmp_path / "runner.toml").write_bytes('verify = ["é"]\r\nidle-timeout = 5\r\n'.encode(encoding))
    settings = layers_in(tmp_path).merge(trusted=False)
    assert settings.verify == ["é"]
    assert settings.idle_timeout == 5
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
        (b"\xef\xbb\xbf\n\n\xe9", "line 3", "UTF-8"),
        (b"auth = 'a; b'", "not 'a; b'", "correct auth"),
    ],
)
def test_a_bad_config_names_the_file_the_cause_and_the_fix(tmp_path, text, cause, fix):
    (tmp_path / "runner.toml").write_bytes(text)
    with pytest.raises(UsageError) as raised:
        layers_in(tmp_path)
    assert "runner.toml" in raised.value.message
    assert cause in raised.value.message
    assert fix in raised.value.fix


def test_a_task_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="1,000,000"):
        read_task("x" * (TASK_LIMIT + 1), None)


def test_settings_cannot_be_changed():
    with pytest.raises(ValidationError, match="frozen"):
        Settings().auth = "none"


@pytest.mark.promise(2)
def test_a_setting_that_declares_no_trust_is_private():
    class More(Settings):
        declared: str = setting("", "It has help.")
        bare: str = ""

    assert declarations_of(More)["declared"].trust is Trust.PRIVATE
    assert declarations_of(More)["bare"].trust is Trust.PRIVATE


@pytest.mark.promise(2)
@pytest.mark.parametrize(
    ("trust", "keys"),
    [
        (Trust.LOWER_ONLY, "attempts timeout idle_timeout setup_timeout verify_timeout memory cpus disk"),
        (Trust.PRIVATE, "env ro skill instructions codex_config web_search"),
    ],
)
def test_these_settings_keep_their_trust(trust, keys):
    assert set(keys.split()) <= set(keys_with(trust))


@pytest.mark.promise(2)
def test_an_untrusted_repository_can_set_nothing_else_outright():
    about_checks = {"verify", "protect", "strict", "test_report"}
    assert set(keys_with(Trust.HARMLESS)) == {"model", "effort", "setup", "setup_inputs", "services", *about_checks}


def test_a_relative_path_starts_at_the_file_that_holds_it(tmp_path):
    text = (
        "ro = 'data'\ninstructions = 'A.md'\nskill = ['named', 'in/folder']\ncodex = 'bin/codex'\nseccomp = 'own.json'"
    )
    (tmp_path / "config.toml").write_text(text)
    settings = Layers.read(None, {}, tmp_path / "elsewhere", tmp_path / "config.toml").merge(trusted=True)
    expected = {"ro": "data", "instructions": "A.md", "skill": "in/folder", "codex": "bin/codex", "seccomp": "own.json"}
    assert dict(paths_in(settings)) == {key: str(tmp_path / name) for key, name in expected.items()}
    assert "named" in settings.skill


def test_snippets_take_from_the_config_of_their_home_only_what_is_declared_for_them(tmp_path):
    (tmp_path / "config.toml").write_text("image = 'mine'\nro = ['/usr']\nallow_host = ['example.com']\nmemory = '9g'")
    settings = snippets.resolve({}, Home.at(tmp_path))
    assert settings.image == "mine"
    assert settings.ro == []
    assert settings.allow_host == []
    assert settings.limits.memory == 512 * MIB


@pytest.mark.promise(2)
def test_a_server_gives_its_snippets_nothing_that_widens_their_reach():
    given = snippets.from_serve(dict.fromkeys(Settings.model_fields, "typed"))
    assert given.keys() == {"backend", "image", "policy", "memory", "cpus"}


def test_the_python_call_for_snippets_knows_every_option():
    assert snippets.Options.__annotations__.keys() == snippets.SnippetOptions.model_fields.keys()


def test_the_python_call_and_the_docs_know_every_setting():
    assert Options.__annotations__.keys() == Settings.model_fields.keys() - {"agents"}
    page = (ROOT / "docs/reference/config.md").read_text()
    assert [key for key in Settings.model_fields if f"`{key}`" not in page] == []


def test_the_published_schemas_and_keywords_are_current(tmp_path):
    (tmp_path / "schemas").mkdir()
    (tmp_path / "runner/config").mkdir(parents=True)
    subprocess.run([sys.executable, ROOT / "schemas/generate.py", tmp_path / "schemas"], check=True)
    made = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*.*")}
    assert made
    assert made == {name: (ROOT / name).read_text() for name in made}, "run: make schemas"
