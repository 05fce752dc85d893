"""Where each kind of login may go, and what is said to a user whose Codex goes elsewhere."""

import json
import tomllib
from pathlib import Path

import pytest

from runner.agents.codex import endpoints
from runner.agents.codex.credentials import CodexCredentials
from runner.config.settings import Settings
from runner.credentials.modes import BrokerMode, CopyMode, NoLoginMode
from runner.errors import Refusal
from runner.features.demo.account import MadeUpAccount
from runner.preflight.login import find_login
from runner.store.home import Home

CREDENTIALS = CodexCredentials()


def chatgpt(folder, **claims):
    account = MadeUpAccount()
    account.claims = claims
    return CREDENTIALS.read(account.log_in(folder))


def api_key(key):
    return CREDENTIALS.parse(json.dumps({"OPENAI_API_KEY": key}).encode())


def hosts_of(login):
    return list(map(str, CREDENTIALS.model_hosts(login)))


@pytest.mark.parametrize("plan", ["free", "Plus", "pro", "team", "self_serve_business_usage_based"])
def test_an_unmanaged_plan_has_one_host_and_may_use_the_broker(tmp_path, plan):
    login = chatgpt(tmp_path, chatgpt_plan_type=plan)
    assert hosts_of(login) == ["chatgpt.com:443"]
    assert login.broker_obstacle is None


@pytest.mark.parametrize("plan", ["enterprise", "enterprise_cbp_usage_based", "hc", "education", "next_years", None])
def test_any_other_plan_may_be_routed_and_is_refused_by_the_broker(tmp_path, plan):
    login = chatgpt(tmp_path, chatgpt_plan_type=plan)
    assert hosts_of(login) == ["chatgpt.com:443", "*.chatgpt.com:443"]
    assert "one of these plans: free, go, plus" in login.broker_obstacle


def test_a_fedramp_login_has_its_own_host_and_is_refused_by_the_broker(tmp_path):
    login = chatgpt(tmp_path, chatgpt_plan_type="team", chatgpt_account_is_fedramp=True)
    key = api_key("sk-proj-fedramp-made-up")
    assert "*.chatgpt.com:443" in hosts_of(login)
    assert hosts_of(key) == ["gov.api.openai.com:443"]
    assert "FedRAMP" in login.broker_obstacle
    assert "FedRAMP" in key.broker_obstacle
    assert api_key("sk-made-up").broker_obstacle is None


def test_advice_after_a_401_fits_the_login(tmp_path):
    def advice(mode):
        return mode(CREDENTIALS, tmp_path / "auth.json", Home(tmp_path), None, "").after_401()

    assert advice(CopyMode) == [CREDENTIALS.sign_in_command]
    MadeUpAccount().log_in(tmp_path)
    assert advice(BrokerMode) == ["runner auth refresh"]
    assert advice(NoLoginMode) == []
    MadeUpAccount().log_in_with_key(tmp_path)
    assert advice(CopyMode)[0].endswith("login --with-api-key")


OWN = 'model_provider = "own"\n[model_providers.own]\nbase_url = "https://llm.example.com/v1"\n'


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ('openai_base_url = "https://llm.example.com/v1"', "--model-url https://llm.example.com/v1 --auth copy"),
        ('openai_base_url = "https://me:secret@llm.example.com"', "--model-url URL --auth copy"),
        (OWN, "--model-url https://llm.example.com/v1 --auth none"),
        (OWN + "requires_openai_auth = true", "--model-url https://llm.example.com/v1 --auth copy"),
        (OWN + 'env_key = "OWN_KEY"', "that CODEX_HOME and --model-url https://llm.example.com/v1 --auth broker"),
        ('model_provider = "ollama"', "--model-url http://localhost:11434/v1 --auth none"),
        ('model_provider = "gone"\nmodel_providers = 3', "--model-url URL --auth none"),
    ],
)
def test_the_users_own_endpoint_comes_with_the_options_that_reach_it(config, fix):
    assert fix in endpoints.configured(tomllib.loads(config), Path("config.toml")).fix


@pytest.mark.parametrize("config", ["", 'model_provider = "openai"', 'openai_base_url = "https://api.openai.com/v1/"'])
def test_openais_own_host_is_no_other_endpoint(config):
    assert endpoints.configured(tomllib.loads(config), Path("config.toml")) is None


@pytest.fixture
def preflight(tmp_path, monkeypatch):
    """With no login, for a user whose Codex talks to a model on their own machine."""
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text('model_provider = "ollama"')

    def warnings(starts_agent=True, **settings):
        chosen = Settings(auth="none", **settings)
        return find_login(CREDENTIALS, chosen, [], Home(tmp_path), starts_agent=starts_agent).warnings

    return warnings


def test_with_no_login_the_code_does_not_go_to_openai_in_place_of_the_users_own_model(preflight):
    with pytest.raises(Refusal) as refused:
        preflight()
    assert refused.value.code == "own_endpoint"
    assert preflight(model_url="http://localhost:11434/v1") == preflight(backend_auth=True) == []


def test_a_run_with_no_agent_hears_nothing_about_the_model(preflight):
    assert preflight(starts_agent=False) == []
    assert preflight(starts_agent=False, web_search=True, model_url="https://llm.example.com/v1") == []


def test_the_search_does_nothing_with_a_back_ends_secret(preflight):
    [warning] = preflight(web_search=True, backend_auth=True)
    assert warning.startswith("--web-search does nothing with --backend-auth")
