"""What a project expects of the machine around it, and of what its set-up has installed."""

import json
import shlex
from pathlib import Path

import pytest

from runner.features.demo.loopback import LoopbackServer, Reply
from runner.features.demo.model import Shell, hand_off
from runner.models import CheckRecord
from runner.proof.new_programs import new_programs
from runner.proof.reach import Reach
from runner.proof.trial import SeenCheck, Trial
from runner.sandbox.mounts import beside_workspace
from runner.sandbox.protocol import Mount
from runner.sandbox.time_zone import host_time_zone
from tests.guest.made_up import write

OWN_SERVER = """
import http.server, socket, threading, urllib.request
server = http.server.HTTPServer(("0.0.0.0", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for name in ("localhost", "0.0.0.0", socket.gethostname(), socket.getfqdn()):
    urllib.request.urlopen(f"http://{name}:{server.server_port}/")
"""
# Each name in `programs` becomes a program that passes, as a dependency's would.
INSTALL = """
python3 -m venv --without-pip .venv
mkdir -p node_modules/.bin
for name in $(cat programs); do
    printf '#!/bin/sh\\necho installed %s\\n' $name > node_modules/.bin/$name
    chmod +x node_modules/.bin/$name
done
"""
PROJECT = {"install.sh": INSTALL, ".gitignore": ".venv\nnode_modules\n"}


def test_a_guest_has_root_reaches_its_own_server_and_npm_asks_for_no_update(rig, program, in_guest):
    rig.commit({"serve.py": OWN_SERVER, "package.json": json.dumps({"scripts": {"test": "python3 serve.py"}})})
    path = f"{program('node').parent}:/usr/bin:/bin"
    _, record = in_guest("npm test && id root && getent group root", env={"PATH": path})
    assert not record["network"]["blocked"]


def test_a_time_zone_that_is_given_as_a_file_is_passed_by_name(tmp_path):
    write(tmp_path, {"zoneinfo/Asia/Tokyo": "", "copy": ""})
    (tmp_path / "localtime").symlink_to("zoneinfo/Asia/Tokyo")
    assert host_time_zone({"TZ": f":{tmp_path}/localtime"}) == "Asia/Tokyo"
    assert host_time_zone({"TZ": f"{tmp_path}/copy"}) is None
    assert host_time_zone({"TZ": ""}) == ""


@pytest.mark.parametrize(
    ("workspace", "granted", "places", "left_out"),
    [
        ("/workspace", ["/u/src/common", "/u/data/set"], ["/common", "/data/set"], []),
        ("/workspace", ["/u/common", "/u/src/common"], ["/common"], []),
        ("/workspace", ["/u/src/common/a", "/u/src/common"], ["/common"], []),
        ("/workspace", ["/u/src/repo/data", "/data", "/home/guest/.agents/skills/one"], [], []),
        ("/workspace", ["/u/src/lib", "/u/src/home", "/u/src/workspace"], [], ["../lib", "../home", "../workspace"]),
        ("/workspace", ["/u/src/data", "/data/set", "/u/src/sdk"], [], ["../data", "../sdk"]),
        ("/workspace", ["/u/src"], [], [".."]),
        ("/var/state/worktrees/id", ["/u/src/lib"], ["/var/state/worktrees/lib"], []),
        ("/u/src/repo", ["/u/src/common"], [], []),
    ],
)
def test_a_sibling_never_covers_what_the_guest_has(workspace, granted, places, left_out):
    mounts = [Mount(Path(path), path) for path in granted]
    beside, without = beside_workspace(mounts, Path("/u/src/repo"), workspace, [Path("/sdk/bin")])
    assert [mount.target for mount in beside] == places
    assert without == left_out


@pytest.mark.promise(6, 7)
def test_the_agent_and_the_checks_have_what_setup_installed_and_the_probe_has_not(rig):
    rig.commit({**PROJECT, "programs": "tool bash git timeout"})
    ask = "tool; python -c 'import sys; print(sys.prefix)'; echo $VIRTUAL_ENV"
    args = ("--setup", "sh install.sh", "--verify", f"{ask}; grep two a.txt")
    record = rig.start(Shell(f"{ask}; echo two > a.txt"), hand_off("a.txt"), args=args)

    assert record["outcome"] == "verified"
    assert rig.outputs == ["installed tool\n/workspace/.venv\n/workspace/.venv\n"]
    assert Path(record["run_dir"], "check-1.log").read_text() == f"{rig.first_output}two\n"


@pytest.mark.promise(7)
def test_a_result_cannot_supply_the_program_of_a_check(rig):
    rig.commit({**PROJECT, "programs": "tool"})
    args = ("--setup", "sh install.sh", "--verify", "timeout 60 grep two a.txt")
    installed = rig.start(Shell("echo timeout > programs"), hand_off("programs"), args=args)
    assert installed["proof"]["level"] == "tests_changed"
    assert "node_modules/.bin/timeout" in installed["reason"]

    path = "node_modules/.bin/timeout"
    committed = rig.start(Shell(f"cp node_modules/.bin/tool {path}; git add -f {path}"), hand_off(path), args=args)
    assert committed["changed_files"] == [path]
    assert committed["outcome"] == "checks_failed"


@pytest.mark.parametrize(
    ("complaint", "objected_to"),
    [("1 failed", ["bash", "pytest", "python3", "uv"]), ("/usr/bin/python3: No module named pytest", ["uv"])],
)
def test_a_new_program_counts_if_it_may_start_a_check_that_started_without_it(complaint, objected_to):
    record = CheckRecord(command="", exit_code=1, passed=False, timed_out=False, duration_s=0, log="")
    base = Trial(checks=[SeenCheck(record=record, output=complaint)], programs=["bin/node"])
    result = Trial(programs=[f"bin/{name}" for name in ("bash", "node", "pytest", "python3", "run", "tsx", "uv")])
    reach = Reach(programs={"pytest"}, words={"uv", "run", "python3", "-m", "pytest"})
    assert sorted(new_programs(base, result, reach)) == [f"bin/{name}" for name in objected_to]


class Registry(LoopbackServer):
    def answer(self, request):
        return Reply(200, b"package")


def test_the_next_command_allows_the_host_of_setups_that_the_agent_wanted(rig):
    with Registry() as registry, Registry() as unasked, Registry() as allowed, Registry() as other:
        hosts = [f"127.0.0.1:{server.port}" for server in (registry, unasked, allowed, other)]
        fetch = "curl -sf --noproxy '' http://{}/ >> fetched".format
        args = ("--setup-allow-host", hosts[0], "--setup-allow-host", hosts[1], "--allow-host", hosts[2])
        steps = (Shell(f"{fetch(hosts[0])}; {fetch(hosts[3])}; rm fetched"), hand_off(status="blocked"))
        blocked = rig.start(*steps, args=args)
        _program, *arguments = shlex.split(blocked["next"][0])
        assert arguments[:-1] == ["continue", blocked["id"], "--allow-host", hosts[2], "--allow-host", hosts[0]]

        rig.conversation.steps = [Shell(f"{fetch(hosts[0])}; {fetch(hosts[2])}"), hand_off("fetched")]
        continued = rig.runner(*arguments, "--json").json
        assert rig.git("show", f"{continued['branch']}:fetched") == "packagepackage"
        assert not continued["network"]["allow_next"]
