"""Address rules are tested on the decision functions. No connection is made, and no name is looked up."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.egress.gateway import Denied, Gateway, destination
from runner.egress.rules import HostRule, Policy, normal_host
from runner.egress.upstream import Routes
from runner.errors import UsageError

pytestmark = pytest.mark.promise(6)
LABELS = st.from_regex(r"[g-w][a-z0-9]{0,8}", fullmatch=True)
NAMES = st.lists(LABELS, min_size=2, max_size=4).map(".".join)
PUBLIC = "93.184.215.14"
INSIDE = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "100.64.0.0/10",
    "0.0.0.0/8",
]


def allows(rule, authority, *addresses, deny=()):
    def resolver(host):
        return [ipaddress.ip_address(address) for address in addresses or [PUBLIC]]

    policy = Policy([HostRule.parse(rule)], [HostRule.parse(text) for text in deny])
    try:
        Gateway(policy, print, resolver=resolver).judge(*destination(b"CONNECT", authority.encode()))
    except (Denied, ValueError):
        return False
    return True


@given(NAMES, st.randoms(use_true_random=False), st.sampled_from(["", "."]))
def test_letter_case_and_a_trailing_dot_change_no_decision(name, random, dot):
    spelled = "".join(random.choice([letter, letter.upper()]) for letter in name) + dot
    assert allows(name, f"{spelled}:443")
    assert allows(spelled, f"{name}:80")
    assert not allows(f"*.{name}", f"auth.{spelled}:443", deny=[f"auth.{name}"])


@given(NAMES, LABELS)
def test_a_rule_covers_no_look_alike_and_no_other_port(name, label):
    for host in (f"{label}{name}", f"{name}.{label}.invalid", f"{name}@{label}.invalid", f"{name}.."):
        assert not allows(name, f"{host}:443")
        assert not allows(f"*.{name}", f"{host}:443")
    assert allows(f"*.{name}", f"{label}.{label}.{name}:443")
    assert not allows(f"*.{name}", f"{name}:443")
    assert not allows(name, f"{name}:22")
    assert allows(f"{name}:22", f"{name}:22")


@given(st.sampled_from(INSIDE).flatmap(lambda network: st.ip_addresses(network=network)))
def test_a_wildcard_never_reaches_an_inside_address_however_it_is_wrapped(address):
    six_to_four = ipaddress.IPv6Address((0x2002 << 112) | (int(address) << 80))
    for wrapped in (address, f"::ffff:{address}", f"64:ff9b::{address}", six_to_four, "::1", "fe80::1", "fd00::1"):
        assert not allows("*.example.com", "a.example.com:443", PUBLIC, wrapped)


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_one_host(address):
    octal = ".".join(f"0{part:o}" for part in address.packed)
    spellings = [str(int(address)), hex(int(address)), octal, f"::ffff:{address}", f"{address}."]
    assert {normal_host(spelling) for spelling in spellings} == {str(address)}


def test_an_exact_name_may_be_on_the_intranet_but_not_link_local_or_this_machine():
    assert allows("wiki.example.com", "wiki.example.com:443", "10.1.2.3")
    assert not allows("wiki.example.com", "wiki.example.com:443", "169.254.0.9")
    assert not allows("wiki.example.com", "wiki.example.com:443", "127.0.0.1")


def test_a_name_that_no_rule_covers_is_never_looked_up():
    gateway = Gateway(Policy(), print, resolver=lambda host: pytest.fail("a DNS query would carry data out"))
    with pytest.raises(Denied):
        gateway.judge("secret.example.com", 443)


@given(
    st.sampled_from([b"CONNECT", b"GET"]),
    st.binary(max_size=40) | st.text("htp:/[]@.%01ax\\#?", max_size=30).map(str.encode),
)
def test_any_target_gives_one_normal_host_or_is_refused(method, target):
    for spelled in (target, b"http://" + target, target + b":443"):
        try:
            host, port = destination(method, spelled)
        except ValueError:
            continue
        assert normal_host(host) == host
        assert 0 < port < 65536


@pytest.mark.parametrize("text", ["*", "*.1.2.3.4", "a b", "example.com:0", "example.com/x", "localhost", "a.*.com"])
def test_an_unclear_rule_is_refused(text):
    with pytest.raises(UsageError):
        HostRule.parse(text)


def test_the_hosts_proxy_is_passed_over_for_loopback_and_no_proxy():
    routes = Routes.from_environment({"HTTPS_PROXY": "proxy.example.com:8080", "no_proxy": ".corp.example.com"})
    assert routes.proxy_for("example.com", 443, tunnelled=True)
    assert not routes.proxy_for("git.corp.example.com", 443, tunnelled=True)
    assert not routes.proxy_for("127.0.0.1", 443, tunnelled=True)
