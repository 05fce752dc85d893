"""Who gets a registry's token or a mirror's address, as preflight decides it."""

from dataclasses import replace

import pytest

from runner.errors import RunnerError
from runner.preflight import planner
from runner.preflight.mirrors import is_mirror
from runner.preflight.request import ParentRun, Request, SavedFlags
from runner.preflight.setup_secrets import SetupSecrets
from runner.store.home import Home

TOKEN = "made-up-token-4711"
MIRROR = "PIP_INDEX_URL=https://mirror.example.com/simple"


@pytest.fixture
def plan(rig, monkeypatch):
    """For the checks of a trusted checkout whose `runner.toml` names a token, with changes to that request."""
    for name, value in (rig.env | {"REG_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    rig.commit({"runner.toml": "setup = 'true'\nverify = 'true'\nsetup_env = ['REG_TOKEN']\n"})
    request = Request("Task", rig.repo, trusted=True, kind="check", warm=True)
    return lambda **changes: planner.plan(replace(request, **changes), Home.current())


def error_of(plan, **changes):
    with pytest.raises(RunnerError) as caught:
        plan(**changes)
    assert TOKEN not in str(caught.value)
    return str(caught.value)


def gets_token(plan, *, is_base=True):
    return plan.setup_secrets.given_to(is_base=is_base) == {"REG_TOKEN": TOKEN}


@pytest.mark.promise(3)
def test_no_code_or_command_that_an_agent_may_have_written_gets_it(rig, plan):
    base = rig.git("rev-parse", "HEAD")
    assert gets_token(plan())
    assert not gets_token(plan(), is_base=False)
    assert TOKEN not in str(plan().shown())
    assert not gets_token(plan(warm=False))  # as for `apply --verify`

    rig.git("switch", "-qc", "runner/result")
    result = rig.commit({"a.txt": "two\n"})
    assert not gets_token(plan(base="main"))  # the checkout's runner.toml is the agent's
    rig.git("switch", "-q", "main")
    assert not gets_token(plan(base="runner/result"))
    fields = dict.fromkeys(["id", "task", "conversation_id"], "x") | {"conversation_usage": {}, "left_behind": []}
    parent = ParentRun(**fields, base_commit=base, base_is_snapshot=False, result_commit=result, succeeded=True)
    assert gets_token(plan(parent=parent))  # for its baseline
    shell = plan(parent=parent, kind="shell", flags={"result_setup_env": ["REG_TOKEN"]})
    assert not gets_token(shell)
    assert gets_token(plan(workspace=rig.repo))
    assert not gets_token(plan(workspace=rig.repo, parent=parent))  # the agent could edit this runner.toml

    (rig.repo / "a.txt").write_text("draft\n")
    assert gets_token(plan(include_dirty=True))
    assert gets_token(plan(is_delegated=True))
    delegated = plan(include_dirty=True, is_delegated=True)
    assert not gets_token(delegated)
    assert not delegated.may_write_cache
    (rig.repo / "runner.toml").write_text("setup = 'env'\nverify = 'true'\nsetup_env = ['REG_TOKEN']\n")
    assert not gets_token(plan(is_delegated=True))


@pytest.mark.promise(3)
def test_it_is_refused_where_it_could_not_be_kept(rig, plan, monkeypatch):
    typed = {"setup_env": ["REG_TOKEN"], "verify": ["true"]}
    assert "no secret" in error_of(plan, flags=typed, trusted=False)
    assert "no secret" in error_of(plan, flags=typed, trusted=False, untrusted=True)
    assert "for set-up alone" in error_of(plan, flags={"env": ["REG_TOKEN"]})
    assert "for set-up alone" in error_of(plan, task=f"Use {TOKEN}")
    assert "name alone" in error_of(plan, flags={"setup_env": [f"REG_TOKEN={TOKEN}"]})
    assert "not set" in error_of(plan, flags={"setup_env": ["OTHER"]})
    assert "sandbox decides" in error_of(plan, flags={"setup_env": ["HOME"]})
    assert "--env LANG" in error_of(plan, flags={"setup_env": ["LANG"]})
    rig.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n", ".env": f"REG_TOKEN={TOKEN}\n"})
    assert ".env, from .worktreeinclude" in error_of(plan)
    monkeypatch.setenv("RUNNER_RESULT_SETUP_ENV", "REG_TOKEN")
    assert "may not set" in error_of(plan)


@pytest.mark.promise(2)
def test_a_stranger_gets_the_users_mirror_beside_the_teams_lists_and_nothing_more(rig, plan):
    rig.commit({"runner.toml": "setup = 'true'\nverify = 'true'\nenv = ['CI=1']\nsetup_allow_host = ['example.com']\n"})
    rig.runner("trust")
    own = f"env = ['{MIRROR}', 'A=1']\nsetup_allow_host = ['mirror.example.com', 'other.example.com']\n"
    (rig.state / "config.toml").write_text(f"{own}setup_env = ['REG_TOKEN']\n")
    trusted = plan()
    check = plan(trusted=False, untrusted=True, base=rig.git("rev-parse", "HEAD~"))
    assert list(trusted.variables) == ["CI", "PIP_INDEX_URL"]
    assert check.variables == dict([MIRROR.split("=")])
    assert trusted.settings.setup_allow_host == check.settings.setup_allow_host == ["example.com", "mirror.example.com"]
    assert check.setup_secrets.values == {}
    with_login = {"verify": ["true"], "env": ["PIP_INDEX_URL=https://me:word@mirror.example.com"]}
    assert "no user, password or query" in error_of(plan, flags=with_login, trusted=False, untrusted=True)


def test_an_untrusted_follow_up_keeps_only_a_typed_mirror():
    saved = SavedFlags.of({"env": [MIRROR, "A=1"], "setup_env": ["B"], "result_setup_env": ["B"]}, ".", None)
    assert saved.again({}, trusted=False) == {"env": [MIRROR]}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (MIRROR, True),
        ("npm_config_registry=http://127.0.0.1:4873/", True),
        ("UV_INDEX=ours=https://a.example.com/simple https://b.example.com", True),
        ("GOPROXY=https://go.example.com,direct", True),
        ("CARGO_REGISTRIES_OURS_INDEX=sparse+https://example.com/index/", True),
        ("PIP_TRUSTED_HOST=mirror.example.com:8080", True),
        ("PIP_INDEX_URL", False),
        ("PIP_INDEX_URL=https://token@example.com/simple", False),
        ("PIP_INDEX_URL=https://me:pass,word@example.com/simple", False),
        ("PIP_INDEX_URL=https://example.com/simple?key=1", False),
        ("PIP_INDEX_URL=https://example.com/simple#key", False),
        ("PIP_INDEX_URL=/home/me/wheels", False),
        ("UV_INDEX_OURS_PASSWORD=https://example.com", False),
        ("CHAT_URL=https://hooks.example.com/secret", False),
        ("SCHEMA_REGISTRY_URL=https://internal.example.com", False),
    ],
)
def test_what_counts_as_a_mirror(entry, expected):
    assert is_mirror(entry) is expected


def test_the_password_in_an_address_is_searched_for_alone():
    secrets = SetupSecrets(values={"PIP_INDEX_URL": "https://me:made%2Fup-word@example.com/simple"})
    assert {"made%2Fup-word", "made/up-word"} <= set(secrets.searched)
