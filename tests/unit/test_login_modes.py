"""What each mode of `--auth` checks, hands to the guest, and opens on the network. No connection is made."""

import json
from typing import get_args

import pytest

from runner.agents.codex.credentials import CodexCredentials
from runner.config.settings import AuthMode, Settings
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.credentials.modes import MODES, REFRESH_COMMAND, LoginRequest
from runner.egress.gateway import Gateway
from runner.egress.rules import HostRule, Policy
from runner.errors import Refusal
from runner.features.demo.account import MadeUpAccount, _token
from runner.outcomes import Halt, Outcome
from runner.preflight.login import check_login
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.locks import LockRequest

pytestmark = pytest.mark.promise(3, 4)
RUN_S = 3600
MODEL_HOST = HostRule("model.example.com", 443)
TOKEN_HOST = HostRule("auth.example.com", 443)
PLAIN_HTTP = "http://model.example.com/v1"


class User:
    def __init__(self, folder):
        self.home = Home(folder / "state")
        self.login_file = folder / "auth.json"
        self.account = MadeUpAccount()
        self.log_in()

    def log_in(self, **options):
        self.account.log_in(self.login_file.parent, **options)

    def use_an_api_key(self):
        self.login_file.write_text(json.dumps({"OPENAI_API_KEY": "made-up-api-key"}))

    @property
    def login(self):
        return CodexCredentials().read(self.login_file)

    @property
    def lock(self):
        return AccountLock(self.home, self.login.account)

    def take_lock(self, run_id):
        """As a run whose process is gone, unless somebody holds the login file."""
        self.lock.try_acquire(LockRequest(run_id, SUBJECT, alive_while_locked=str(self.login_file)))

    def mode(self, name, model_url="https://model.example.com/v1"):
        return MODES[name](CodexCredentials(), self.login_file, self.home, model_url, "https://auth.example.com/token")

    def check(self, name, **options):
        return self.mode(name, **options).check(self.login, RUN_S)

    def ask(self, name, wait=lambda account: pytest.fail("it waited for the lock"), with_newer_login=()):
        request = LoginRequest("this-run", RUN_S, wait, with_newer_login.__contains__)
        return self.mode(name).login_for_guest(request)

    def route(self, name, login):
        return self.mode(name).route(login, RUN_S, max_requests=None, trusted=True)


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_every_value_of_the_setting_has_a_mode():
    assert set(MODES) == set(get_args(AuthMode))


@pytest.mark.parametrize("name", MODES)
def test_a_mode_says_truly_whether_it_waits_and_whether_the_guest_gets_a_login(user, name):
    waited_for = []
    given = user.ask(name, waited_for.append)
    assert (given is not None) is MODES[name].gives_guest_a_login
    assert bool(waited_for) is MODES[name].takes_turns


@pytest.mark.parametrize("name", ["copy", "lease", "broker"])
@pytest.mark.parametrize("url", [None, "https://model.example.com/v1", "http://127.0.0.1:8080/v1"])
def test_a_fresh_login_on_a_safe_route_draws_no_warning(user, name, url):
    assert user.check(name, model_url=url) == []


@pytest.mark.parametrize("name", ["copy", "lease"])
def test_plain_http_to_another_machine_draws_a_warning(user, name):
    [warning] = user.check(name, model_url=PLAIN_HTTP)
    assert "model.example.com unencrypted" in warning


def test_the_broker_refuses_plain_http_to_another_machine(user):
    with pytest.raises(Refusal) as refused:
        user.check("broker", model_url=PLAIN_HTTP)
    assert refused.value.code == "unencrypted_upstream"


@pytest.mark.parametrize(("name", "lifetime_s"), [("copy", RUN_S), ("copy", -1), ("broker", RUN_S)])
def test_a_short_token_draws_a_warning_where_the_run_can_still_work(user, name, lifetime_s):
    user.log_in(lifetime_s=lifetime_s)
    [warning] = user.check(name)
    assert warning.endswith(REFRESH_COMMAND)


@pytest.mark.parametrize(("name", "lifetime_s"), [("lease", RUN_S), ("lease", -1), ("broker", -1)])
def test_a_short_token_is_refused_where_nobody_could_refresh_it_in_time(user, name, lifetime_s):
    user.log_in(lifetime_s=lifetime_s)
    with pytest.raises(Refusal) as refused:
        user.check(name)
    assert refused.value.code == "token_too_short"
    assert refused.value.fix == REFRESH_COMMAND


def test_the_broker_refuses_a_managed_account_only_at_the_vendors_own_host(user):
    document = json.loads(user.login_file.read_text())
    document["tokens"]["id_token"] = _token({"https://api.openai.com/auth": {"chatgpt_plan_type": "enterprise"}})
    user.login_file.write_text(json.dumps(document))
    assert user.check("broker") == []
    with pytest.raises(Refusal) as refused:
        user.check("broker", model_url=None)
    assert refused.value.code == "managed_account"


def test_a_copy_is_the_login_as_it_is_once_the_lock_is_held(user):
    before = user.login.raw
    given = user.ask("copy", lambda account: user.log_in())
    assert given.raw != before
    assert given.raw == user.login.raw


def test_a_copy_moves_to_the_other_accounts_queue_when_the_user_changes_accounts_meanwhile(user):
    first_lock = user.lock
    first_account = user.login.account
    waited_for = []

    def wait(account):
        waited_for.append(account)
        user.take_lock("this-run")
        if account == first_account:
            user.account = MadeUpAccount()
            user.log_in()

    given = user.ask("copy", wait)
    assert waited_for == [first_account, given.account]
    assert given.account != first_account
    assert first_lock.requests() == []


def test_a_copy_of_an_api_key_needs_no_lock(user):
    user.use_an_api_key()
    assert user.ask("copy").raw == user.login.raw


def test_a_copy_is_held_when_the_run_before_it_meets_the_usage_limit(user):
    user.take_lock("earlier-run")
    with pytest.raises(Halt, match="resets at noon") as halted:
        user.ask("copy", lambda account: user.lock.report_usage_limit("resets at noon"))
    assert halted.value.outcome is Outcome.USAGE_LIMIT


def test_a_usage_limit_from_before_a_copy_asked_does_not_hold_it(user):
    user.take_lock("earlier-run")
    user.lock.report_usage_limit("resets at noon")
    assert user.ask("copy", lambda account: None).raw == user.login.raw


def test_a_lease_works_like_the_login_but_holds_no_refresh_token(user):
    [tokens] = user.account.issued
    lease = user.ask("lease")
    assert lease.request_headers == user.login.request_headers
    assert tokens["refresh_token"].encode() not in lease.raw


def test_a_token_that_has_grown_too_short_since_preflight_is_not_leased(user):
    user.log_in(lifetime_s=RUN_S)
    with pytest.raises(Halt) as halted:
        user.ask("lease")
    assert halted.value.advice == [REFRESH_COMMAND]


def test_no_lease_is_given_while_a_dead_run_holds_a_newer_login(user):
    user.take_lock("dead-run")
    with pytest.raises(Halt) as halted:
        user.ask("lease", with_newer_login=["dead-run"])
    assert halted.value.outcome is Outcome.LOCK_TIMEOUT
    assert halted.value.advice == ["runner diagnose dead-run"]


def test_a_dead_run_whose_login_is_unchanged_bars_no_lease(user):
    user.take_lock("dead-run")
    assert user.ask("lease").account == user.login.account


def test_a_live_run_bars_no_lease(user):
    alive = HeldLock.take(user.login_file, 0)
    user.take_lock("live-run")
    assert user.ask("lease", with_newer_login=["live-run"]).account == user.login.account
    alive.release()


def test_a_copy_that_outlives_the_run_reaches_the_model_alone(user):
    route = user.route("copy", user.login)
    assert route.hosts == [MODEL_HOST]
    assert route.endpoint.token_url is None


def test_a_copy_that_will_need_a_refresh_reaches_the_token_endpoint_too(user):
    user.log_in(lifetime_s=RUN_S)
    route = user.route("copy", user.login)
    assert route.hosts == [MODEL_HOST, TOKEN_HOST]
    assert route.is_refresh(TOKEN_HOST.host, TOKEN_HOST.port)
    assert not route.is_refresh(MODEL_HOST.host, MODEL_HOST.port)


def test_a_lease_never_reaches_the_token_endpoint(user):
    user.log_in(lifetime_s=RUN_S)
    assert user.route("lease", user.login.leased()).hosts == [MODEL_HOST]


def test_a_brokered_guest_reaches_no_host_and_holds_only_its_runs_key(user):
    route = user.route("broker", None)
    endpoint = route.connect(Gateway(Policy(), print, services=route.services), print)
    assert route.hosts == []
    assert endpoint.login is None
    assert endpoint.url.startswith("http://127.0.0.1:")
    assert endpoint.broker_key == route.broker.key
    assert endpoint.broker_key != user.route("broker", None).broker.key


def test_with_no_login_none_is_read_and_the_model_alone_is_reached(user):
    user.login_file.unlink()
    assert user.ask("none") is None
    assert user.route("none", None).hosts == [MODEL_HOST]


@pytest.mark.parametrize(
    ("given", "other_deadlines"),
    [
        ({"verify": ["true"]}, 0),
        ({"services": [{"command": "serve"}]}, 1),
        ({"verify": ["true"], "attempts": 2, "proof": False}, 1),
        ({"verify": ["true"], "attempts": 2}, 4),
        ({"verify": ["true"], "attempts": 2, "hidden_tests": "/hidden"}, 7),
        ({"verify": ["true"], "attempts": 2, "proof": False, "services": [{"command": "serve"}]}, 4),
    ],
)
def test_a_lease_must_outlast_all_that_can_come_before_the_last_turn_ends(user, given, other_deadlines):
    """Or preflight would let a run begin that is refused its lease for a later turn."""
    settings = Settings(timeout=RUN_S, setup_timeout=RUN_S, verify_timeout=RUN_S, **given)
    needed_s = (1 + other_deadlines) * RUN_S
    user.log_in(lifetime_s=needed_s + 600)
    assert check_login(user.mode("lease"), user.login, settings) == []
    user.log_in(lifetime_s=needed_s)
    with pytest.raises(Refusal, match="must outlive"):
        check_login(user.mode("lease"), user.login, settings)
