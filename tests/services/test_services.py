"""Services in whole runs. Postgres and Redis are the real ones, started as the guide says."""

import re
import sysconfig
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.rig import ROOT
from runner.features.demo.model import Shell, hand_off
from runner.pipeline.phases.services.failure import telling_lines

RECIPES = re.search(r"```toml\n(\[\[services]].*?)```", (ROOT / "docs/guides/services.md").read_text(), re.DOTALL)[1]
FETCH = "curl -fsS localhost:8000"
# Answers each request with what its arguments print. http.server would cost ten times as much to start.
SERVE = """#!/usr/bin/python3 -IS
import os, socket, sys
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with listener.accept()[0] as client, os.popen(" ".join(sys.argv[1:])) as printed:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + printed.buffer.read())
"""
# Its client waits until the exit has been reported, which the parent does before it ends.
CRASH = """
import os, socket, time
client = socket.create_server(("127.0.0.1", 8000)).accept()
parent = f"/proc/{os.getppid()}"
if os.fork():
    os._exit(9)
while os.path.exists(parent):
    time.sleep(0.1)
"""


def log(record, name):
    return Path(record["run_dir"], name).read_text()


def with_this_machines_servers():
    """The test image has neither, but is of the same Debian release."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    libraries = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    shared = ("/usr/lib/postgresql", "/usr/share/postgresql", "/usr/bin/redis-server", "/usr/bin/redis-cli", libraries)
    return (*(f"--ro={path}" for path in shared), f"--env=PATH={programs}:/usr/bin:/bin")


@pytest.mark.promise(7, 10)
@pytest.mark.parametrize("name", ["bubblewrap", "docker"])
def test_what_a_database_holds_lasts_through_the_checks_and_never_comes_from_the_agent(rig, needs, on_engine, name):
    needs("psql", "redis-server")
    sandboxes_left = on_engine(name)
    checks = [
        'psql -c "create table prices (cents int)" && redis-cli -u $REDIS_URL incr checks',
        'psql $DATABASE_URL -c "select * from prices" && test "$(redis-cli get checks)/$(redis-cli get by-hand)" = 1/',
        '! psql -c "select * from by_hand"',
    ]
    rig.commit({"runner.toml": f"verify = {checks!r}\n{RECIPES}"})
    by_hand = "psql -c 'create table by_hand (cents int)' && redis-cli set by-hand 1 && redis-cli save && echo >NOTES"
    more = with_this_machines_servers() if name == "docker" else ()
    record = rig.start(Shell(by_hand), hand_off("NOTES"), args=("--no-proof", *more))

    assert "CREATE TABLE\nOK\nOK" in rig.first_output
    assert [check["passed"] for check in record["checks"]] == [True, True, True], record["reason"]
    assert record["changed_files"] == ["NOTES"]
    assert record["warnings"] == []
    assert re.search(r"service redis `redis-server.*REDIS_URL", log(record, "prompt.md"))
    shown = rig.runner("logs", "last").out
    assert "== Service redis, for Codex" in shown
    assert re.search(r'== Service postgres, for .*checks?\n(  .*\n)*.*relation "by_hand" does not exist', shown)
    assert sandboxes_left() == []
    assert list(leftovers(rig)) == []


def look_for_the_model(rig):
    return f"""
        find /sandbox /home -name auth.json
        for port in 3129 3130 {rig.model.port}; do (: <>/dev/tcp/127.0.0.1/$port) 2>&- && echo open $port; done
        curl -s --noproxy '' {rig.model.url}
    """


def assert_found_nothing(rig, seen):
    assert re.search(f"The sandbox blocked .*:{rig.model.port}", seen)
    assert "auth.json" not in seen
    assert "open " not in seen


@pytest.mark.promise(3, 6)
def test_a_service_has_no_way_to_the_broker_and_starts_empty_for_a_repair(rig):
    rig.commit(
        {"serve": SERVE, "look.sh": f"{look_for_the_model(rig)}\necho >> /tmp/turns; echo $(wc -l < /tmp/turns)"}
    )
    steps = [Shell(f"{FETCH}; echo > NOTES"), hand_off("NOTES")]
    steps += [Shell(f"{FETCH}; echo > DONE"), hand_off("NOTES", "DONE")]
    options = ("--service", "python3 -IS serve bash look.sh", "--verify", "test -e DONE", "--attempts", "2")
    record = rig.start(*steps, args=(*options, "--no-proof", "--auth", "broker"))
    assert record["outcome"] == "verified"
    assert_found_nothing(rig, rig.first_output)
    assert [output.split()[-1] for output in rig.outputs] == ["1", "1"]
    assert "ready after" in log(record, "attempt-2-agent-service-1.log")


@pytest.mark.promise(3, 6)
def test_a_service_has_what_set_up_made_but_no_login_no_model_and_no_say_in_the_result(rig):
    config = """
        setup = [
            "mkdir -p build node_modules/.bin; echo set-up | tee build/made ~/made",
            "cp serve node_modules/.bin/installed; chmod +x node_modules/.bin/installed",
        ]
        [[services]]
        command = '''
            echo "$API_TOKEN $DB_PASSWORD home=$CODEX_HOME $(cat build/made ~/made)"
            for file in a.txt new.txt build/made ~/made; do echo service > $file; done
            installed bash look.sh
        '''
        ready = 'test -e /tmp/asked || { touch /tmp/asked; echo later; exit 1; }; grep -q :1F40 /proc/net/tcp'
        env = { DB_PASSWORD = "of-the-service" }
    """
    look = look_for_the_model(rig)
    rig.commit({"runner.toml": config, "serve": SERVE, "look.sh": look, ".gitignore": "build\nnode_modules"})
    own_files = Shell("cat a.txt build/made ~/made; ls $CODEX_HOME/sessions; echo > NOTES")
    options = ("--auth", "copy", "--env", "API_TOKEN=of-the-user")
    record = rig.start(Shell(FETCH), own_files, hand_off("NOTES"), args=options)
    assert record["outcome"] == "unverified", record["reason"]
    seen, own = rig.outputs
    assert_found_nothing(rig, seen)
    assert "one\nset-up\nset-up\n2" in own
    assert record["changed_files"] == ["NOTES"]
    printed = log(record, "agent-service-1.log")
    assert "[REDACTED] [REDACTED] home= set-up\nset-up" in printed
    assert telling_lines(printed, has_ended=False)[-1] == "`ready` said: later"
    assert {path.read_text() for path in rig.state.glob("cache/environments/**/made")} == {"set-up\n"}


def test_a_service_that_is_never_ready_ends_the_run_before_the_login_and_the_model(rig):
    rig.commit({"runner.toml": "[[services]]\ncommand = 'sleep 60'\nready_timeout = 0.3\n"})
    record = rig.start()
    assert (record["outcome"], record["reason_code"]) == ("setup_failed", "service_not_ready")
    assert re.search("no TCP port.*`ready` command", record["reason"])
    assert f"cat {record['run_dir']}/agent-service-1.log" in record["next"]
    assert rig.model.conversations == {}
    assert "login.crossing" not in log(record, "journal.jsonl")
    assert list(leftovers(rig)) == []


def test_prepare_fails_for_a_service_that_every_run_would_fail_for(rig):
    service = "echo FATAL: no licence; echo bye; exit 3"
    record = rig.runner("prepare", "--trusted", "--json", "--setup", "true", "--service", service).json
    assert (record["exit_code"], record["reason_code"]) == (1, "service_not_ready")
    assert "exited with 3 before it was ready (FATAL: no licence)" in record["reason"]


def test_a_baseline_that_lost_a_service_is_not_stored(rig):
    rig.commit({"crash.py": CRASH})
    options = ("--setup", "true", "--service", "exec python3 -IS crash.py", "--verify", f"{FETCH}; false")
    record = rig.runner("prepare", "--trusted", "--json", *options).json
    assert [check["exit_code"] for check in record["checks"]] == [1]
    assert "exited with 9 while it was needed" in record["warnings"][0]
    assert not list(rig.state.glob("cache/baselines/*"))


def test_daemons_and_loaders_start_in_order_and_one_that_dies_is_named(rig, needs):
    needs("redis-server")
    config = """
        verify = ['test $(redis-cli get loaded) = yes', 'redis-cli shutdown nosave; sleep 3']
        [[services]]
        name = 'cache'
        command = 'redis-server --daemonize yes'
        [[services]]
        command = 'sleep 0.2; redis-cli set loaded yes'
        ready = 'redis-cli get loaded | grep yes'
        [[services]]
        name = 'elsewhere'
        command = 'redis-server --bind 127.0.0.2 --port 6380'
    """
    theirs = rig.commit({})
    rig.commit({"runner.toml": config})
    record = rig.runner("check", "--json", "--no-proof", "--memory", "1536m", "--base", theirs).json
    assert record["outcome"] == "verified", record
    unreachable, ended = record["warnings"]
    assert unreachable.startswith("the service elsewhere is ready, but nothing can reach it")
    assert ended.startswith("the service cache ended while it was needed")
    memory = [box["limits"]["memory"]["value"] for box in record["sandboxes"] if box["role"] == "service"]
    assert memory == [1 << 29] * 3


@pytest.mark.promise(7)
def test_every_run_of_the_checks_has_them_and_the_stored_baseline_depends_on_them(rig):
    test = f"{FETCH} | grep -q"
    service = "python3 -IS ../serve cat app.py"
    rig.commit({"serve": SERVE, "src/tests/test_old.sh": f"{test} print\n"})
    hidden = rig.folder / "hidden/src/tests"
    hidden.mkdir(parents=True)
    (hidden / "test_hidden.sh").write_text(f"{test} new # hidden\n")
    src = rig.repo / "src"
    checks = ("--verify", "for test in tests/test_*.sh; do sh $test || exit; done")

    change = Shell(f"echo new >> app.py; echo '{test} new' > tests/test_new.sh")
    options = (*checks, "--service", service, "--hidden-tests", hidden.parents[1])
    record = rig.start(change, hand_off("src/app.py", "src/tests/test_new.sh"), args=options, cwd=src)
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "proven"), record["reason"]
    assert record["proof"]["hidden"]["status"] == "passed"
    logs = {path.name for path in Path(record["run_dir"]).glob("*-service-1.log")}
    assert logs == {
        f"{name}-service-1.log" for name in ("agent", "check", "base-check", "base-tests-check", "new-tests-check")
    }

    again = rig.runner("verify", record["id"], "--json").json
    assert again.get("outcome") == "verified", again
    assert again["proof"]["baseline_reused"]

    prepared = rig.runner("prepare", "--trusted", "--json", *checks, "--service", f"exec {service}", cwd=src).json
    assert [check["passed"] for check in prepared["checks"]] == [True]
    assert len(list(rig.state.glob("cache/baselines/*"))) == 2

    rig.conversation.steps = [Shell(f"{FETCH}; echo > ../NOTES"), hand_off("NOTES")]
    assert rig.runner("continue", record["id"], "Go on", "--json", "--no-proof").json["outcome"] == "verified"
    assert "new" in rig.outputs[-1]

    rig.commit({"other.txt": ""})
    applied = rig.runner("apply", record["id"], "--verify")
    assert applied.code == 0, applied
