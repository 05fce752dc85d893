"""Inside the machine, as root: the checks. Each asserts what a user would expect, and returns what it measured."""

import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from evals.rig import Done, Record
from evals.systemd import ubuntu
from evals.systemd.image import PYTHON, USER
from evals.systemd.logins import DEADLINE_S, TERMINAL, Account, account
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until
from runner.store.liveness import is_held

PORT = "/dev/virtio-ports/checks"
SUMMARY = re.compile(r"(?P<held>\d+) of (?P<all>\d+) checks hold")

_RUNNER = (PYTHON, "-m", "runner")
_MEASURE = (PYTHON, "-m", "evals.systemd.measure")
_DOCTOR = ("doctor", "--trusted", "--json")
_LINGER = "loginctl enable-linger"
_OWN_SCOPE = r".*/user-\d+\.slice/(.*/)?sandboxed-\w+\.scope/[^/]+"


def _in_a_login(name: str, within: Sequence[str]) -> str:
    with account(name, lingers=True) as user:  # so that it is not the logout that removes the scopes
        said = _sandbox_finding(user.over_ssh(*_RUNNER, *_DOCTOR, within=within))["detail"]
        assert said.endswith("limits by cgroup v2, in a systemd scope"), said
        figures = _held_by_cgroups(user.over_ssh(*_MEASURE, within=within), _OWN_SCOPE)
        assert wait_until(lambda: not _scopes(), 30), _scopes()
    return figures


def _in_a_limited_terminal() -> str:
    with account() as user:
        within = (*TERMINAL, "--unit=limited", "--property=MemoryMax=2G")
        return _held_by_polling(user.over_ssh(*_MEASURE, within=within), r".*/limited\.scope")


def _in_a_service() -> str:
    with account("root") as root:  # who could write to any group
        said = _sandbox_finding(root.in_service("plain", *_RUNNER, *_DOCTOR))["detail"]
        assert "memory: polled" in said and "give plain.service Delegate=yes" in said, said
        return _held_by_polling(root.in_service("plain", *_MEASURE), r"/system\.slice/plain\.service")


def _in_a_delegated_service() -> str:
    with account() as user:
        start = partial(user.in_service, "given", properties=["Delegate=yes"])
        assert _run_snippet(user, start, _RUNNER) == "cgroup v2"
        _held_by_polling(start(*_MEASURE), r"/system\.slice/given\.service")  # the library must not move its caller
        measured = start(*_MEASURE, properties=["Delegate=yes", "DelegateSubgroup=main"])
        return _held_by_cgroups(measured, r"/system\.slice/given\.service/runner-[^/]+")


def _after_a_kill() -> str:
    with account(lingers=True) as user, ThreadPoolExecutor() as pool:
        (user.rig.repo / "slow.sh").write_text("sleep 600")
        ended = pool.submit(user.over_ssh, *_RUNNER, "exec", "slow.sh", "--timeout", "10m")
        assert _poll(lambda: _processes("sleep", "600") or ended.done())
        assert _scopes(), ended.result()
        [runner] = _processes(*_RUNNER)
        runner.send_signal(signal.SIGKILL)
        assert wait_until(lambda: not (_scopes() or _processes("sleep", "600")), 60), _scopes()
        recovered = user.over_ssh(*_RUNNER, "recover")
        assert recovered.code == 0, recovered
    return "the guest and its scope ended with the runner"


def _outlives_logout(*, within: Sequence[str] = (), kills: bool = False, lingers: bool = False) -> str:
    with account(kills=kills, lingers=lingers) as user:
        warned, record = _detach_and_log_out(user, within)
    assert not warned, warned
    return _ran_to_its_end(record)


def _is_cancelled_after_a_warning() -> str:
    with account() as user:
        warned, record = _detach_and_log_out(user, TERMINAL)
    assert _LINGER in warned, warned
    assert record["outcome"] == "cancelled", record
    return f"warned, and {record['reason']}"


def _is_saved_by_the_remedy() -> str:
    with account() as user:
        warned, record = _detach_and_log_out(user, TERMINAL, then=_LINGER)
    assert _LINGER in warned, warned
    return f"warned, and after the remedy {_ran_to_its_end(record)}"


def _on_ubuntu_2404() -> str:
    with ubuntu.imitated(ships_profile=False), account() as user:
        remedy = _follow_the_remedy(user)
        assert "bwrap (unconfined)" in ubuntu.loaded_profiles(), remedy
        nested = _sandbox_finding(user.over_ssh(*ubuntu.RUNNER, *_DOCTOR, "--posture", "workspace-write"))
        assert nested["ok"], nested
    return "refused, and works once the remedy is pasted"


def _on_ubuntu_2504() -> str:
    with ubuntu.imitated(ships_profile=True), account() as user:
        profiles = ubuntu.loaded_profiles()
        remedy = _follow_the_remedy(user)
        assert remedy == "sudo apt install bubblewrap", remedy
        assert ubuntu.loaded_profiles() == profiles
        nested = _sandbox_finding(user.over_ssh(*ubuntu.RUNNER, *_DOCTOR, "--posture", "workspace-write"))
        assert nested.get("fix") == "use --posture outer", nested
    return "works after the install line, under the shipped profile; workspace-write is refused"


CHECKS: dict[str, Callable[[], str]] = {
    "ssh": partial(_in_a_login, USER, ()),
    "ssh-root": partial(_in_a_login, "root", ()),
    "terminal": partial(_in_a_login, USER, TERMINAL),
    "limited-terminal": _in_a_limited_terminal,
    "service": _in_a_service,
    "delegated-service": _in_a_delegated_service,
    "kill": _after_a_kill,
    "logout-ssh": _outlives_logout,
    "logout-killing": partial(_outlives_logout, kills=True, lingers=True),
    "logout-terminal": _is_cancelled_after_a_warning,
    "logout-remedy": _is_saved_by_the_remedy,
    "ubuntu-24.04": _on_ubuntu_2404,
    "ubuntu-25.04": _on_ubuntu_2504,
}


def _held_by_cgroups(done: Done, guest_group: str) -> str:
    measured = _held(done, guest_group, "cgroup v2")
    assert 0.1 < measured["cpu_share"] < 0.3 and not measured["not_enforced"], measured
    return _figures(measured)


def _held_by_polling(done: Done, guest_group: str) -> str:
    measured = _held(done, guest_group, "polled")
    assert sorted(measured["cpus"]) == [[0], [1]] and measured["not_enforced"] == ["memory_of_unseen_files"], measured
    return _figures(measured)


def _held(done: Done, guest_group: str, mechanism: str) -> Any:
    measured = done.json
    before, after = measured["own_groups"]
    assert before == after, measured
    assert measured["guest_groups"], measured
    assert all(re.fullmatch(guest_group, group) for group in measured["guest_groups"]), measured
    assert measured["mechanism"] == mechanism and measured["limit_hit"] == "memory", measured
    return measured


def _figures(measured: Any) -> str:
    return "{mechanism}; --cpus 0.2 used {cpu_share:.2f}; an empty snippet took {snippet_s:.2f} s".format(**measured)


def _sandbox_finding(doctor: Done) -> Any:
    return next(check for check in doctor.json["checks"] if check["name"] == "sandbox")


def _run_snippet(user: Account, start: Callable[..., Done], runner: Sequence[str]) -> str:
    """Return what held its memory."""
    (user.rig.repo / "sum.sh").write_text("expr 6 + 1")
    result = start(*runner, "exec", "sum.sh", "--json").json
    assert result.get("stdout") == "7\n", result
    return str(result["limits"]["memory"]["mechanism"])


def _detach_and_log_out(user: Account, within: Sequence[str], then: str = ":") -> tuple[str, Record]:
    """The warnings of `start --detach`, and the run's last record. Its login ends long before its agent does."""
    rig = user.rig
    rig.model.script(Shell("echo two > a.txt; sleep 10"), hand_off("a.txt"))
    arguments = ("start", "--trusted", "--detach", "--verify", "grep two a.txt", "--no-proof", "Edit")
    started = user.over_ssh(*_RUNNER, *arguments, within=within, then=then)
    assert started.code == 0, started
    [folder] = rig.state.glob("runs/*")
    assert _poll(lambda: not is_held(folder)), rig.records()
    [record] = rig.records()
    return started.err, record


def _ran_to_its_end(record: Record) -> str:
    assert record["outcome"] == "verified", record
    mechanisms = {sandbox["limits"]["memory"]["mechanism"] for sandbox in record["sandboxes"]}
    assert mechanisms == {"cgroup v2"}, record
    assert wait_until(lambda: not _scopes(), 30), _scopes()
    return "verified after the logout, under cgroup v2"


def _follow_the_remedy(user: Account) -> str:
    refusal = _sandbox_finding(user.over_ssh(*ubuntu.RUNNER, *_DOCTOR))
    assert "AppArmor denies user namespaces" in refusal.get("message", ""), refusal
    remedy: str = refusal["fix"]
    pasted = user.over_ssh("bash", "-ec", remedy[remedy.index("sudo") :])
    assert pasted.code == 0, pasted
    assert _run_snippet(user, user.over_ssh, ubuntu.RUNNER) == "cgroup v2"
    return remedy


def _scopes() -> list[Path]:
    return list(Path("/sys/fs/cgroup").glob("**/sandboxed-*.scope"))


def _processes(*first_words: str) -> list[psutil.Process]:
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if tuple(process.info["cmdline"] or ())[: len(first_words)] == first_words]


def _poll(condition: Callable[[], object]) -> bool:
    """Seldom, since a look at every process is slow on an emulated CPU."""
    deadline = time.monotonic() + DEADLINE_S
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(5)
    return holds


def main(names: Sequence[str]) -> None:
    held = 0
    for name in names:
        try:
            print(f"ok    {name:<18} {CHECKS[name]()}", flush=True)
            held += 1
        except Exception:
            print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
    print(f"{held} of {len(names)} checks hold", flush=True)


if __name__ == "__main__":
    if not Path(PORT).exists():  # the checks remove AppArmor profiles and packages, and end logins
        sys.exit("these checks run only inside their virtual machine: python -m evals.systemd")
    main(sys.argv[1:] or list(CHECKS))
