import socket

import pytest

from runner.agents import registry
from runner.config.layers import Layers
from runner.config.services import Service
from runner.egress.gateway import Gateway
from runner.egress.rules import Policy
from runner.errors import UsageError
from runner.pipeline.guests.project_programs import ProjectPrograms
from runner.pipeline.guests.service_ports import ServicePorts, WithServices
from runner.pipeline.phases.services.failure import cause_and_fix
from runner.pipeline.phases.services.process import ServiceProcess, listening_ports


def services_in(folder, text="", **flags):
    (folder / "runner.toml").write_text(text)
    return Layers.read(folder, flags, folder, folder / "config.toml").merge(trusted=False).services


def test_a_service_is_a_command_or_a_table_from_any_source(tmp_path, monkeypatch):
    text = "[[services]]\ncommand = 'one'\nready-timeout = '2m'\nenv = { PORT = 80 }\n"
    first, second = services_in(tmp_path, f"{text}[[services]]\ncommand = 'two'\nenv = ['A=b=c']")
    assert (first.ready_timeout, first.env, second.env) == (120, {"PORT": "80"}, {"A": "b=c"})
    assert [service.command for service in services_in(tmp_path, "services = ['a', 'b']")] == ["a", "b"]
    assert [service.command for service in services_in(tmp_path, text, services=["typed"])] == ["typed"]
    monkeypatch.setenv("RUNNER_SERVICES", '[{"command": "set", "ready": "true"}]')
    assert [service.ready for service in services_in(tmp_path, text)] == ["true"]


@pytest.mark.parametrize(
    ("text", "cause", "fix"),
    [
        ("[services]\ncommand = 'a'", "one table", "[[services]]"),
        ("[[services]]\nname = 'a'", "no command", "command ="),
        ("[[services]]\ncommand = ' '", "empty", "give a value"),
        ("[[services]]\ncommand = 'a'\nverify = 'b'", "'verify' is not a key", "above the first"),
        ("[[services]]\ncommand = 'a'\nname = '../x'", "not a service's name", "letters"),
        ("services = [{command = 'a', name = '2'}, 'b']", "same name", "of its own"),
        ("[[services]]\ncommand = 'a'\nenv = ['TOKEN']", "has no value", "top-level `env`"),
        ("[[services]]\ncommand = 'a'\nenv = {https_proxy = 'x'}", "the sandbox decides", "command"),
        ("[[services]]\ncommand = 'a'\nenv = {'A B' = 'x'}", "not a variable's name", "letters"),
        ("[[services]]\ncommand = 'a'\nready_timeout = 'soon'", "not a duration", "10m"),
        (f"services = {['a'] * 17}", "more than 16", "one command"),
    ],
)
def test_a_bad_service_names_the_cause_and_the_fix(tmp_path, text, cause, fix):
    with pytest.raises(UsageError) as raised:
        services_in(tmp_path, text)
    assert "services in" in raised.value.message
    assert cause in raised.value.message
    assert fix in raised.value.fix


@pytest.mark.promise(3, 7)
def test_a_service_cannot_steer_the_shell_of_the_checks_or_the_agents_own_process(tmp_path):
    of_the_agent = (*registry.reserved_variables(), "CODEX_REFRESH_TOKEN_URL_OVERRIDE", "SSL_CERT_FILE")
    for name in ("PATH", "SHELLOPTS", "BASH_ENV", "LD_PRELOAD", *of_the_agent):
        with pytest.raises(UsageError, match=f"the sandbox decides the variable {name}"):
            services_in(tmp_path, f"[[services]]\ncommand = 'a'\nenv = ['{name}=x']")
    (service,) = services_in(tmp_path, "[[services]]\ncommand = 'a'\nenv = ['LD_SDK_KEY=x', 'ENV=test', 'DB_PATH=x']")
    assert len(service.env) == 3


def test_a_ready_command_that_never_passes_is_blamed_with_its_deadline(tmp_path):
    process = ServiceProcess(Service(command="sleep 60", ready="false"), ProjectPrograms(), tmp_path / "log")
    cause, fix = cause_and_fix(process, 2)
    assert cause == "was not ready after 2s"
    assert "ready_timeout" in fix


def test_only_ports_that_localhost_leads_to_are_offered():
    reached = ["0100007F:0001", "00000000:0002", f"{0:032}:0003", "0000000000000000FFFF00000100007F:0004"]
    others = ["0200007F:0005", "00000000000000000000000001000000:0006", "0100007F:0000", "junk:0007", "0100007F:FFFFF"]
    assert listening_ports(" ".join(["listening", *reached, *others]).encode()) == {1, 2, 3, 4}


@pytest.mark.promise(3)
def test_no_service_stands_in_for_the_broker():
    with Gateway(Policy([], []), services={"broker": lambda connection: connection.sendall(b"broker")}) as gateway:
        port = gateway.service_ports["broker"]
        joined = WithServices(gateway, [ServicePorts([gateway.proxy_port, port, 6379])])
        assert joined.ports == [*gateway.ports, 6379]
        near, far = socket.socketpair()
        with near:
            joined.serve(far, port)
            assert near.recv(16) == b"broker"
