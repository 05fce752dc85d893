"""A command that fails for want of what the host has, and a guest that only says so."""

import shlex
from pathlib import Path

import pytest

from runner.features.demo.model import Shell, hand_off
from runner.pipeline.guests.missing.complaints import paths_in, programs_in
from runner.pipeline.guests.missing.mentions import Mentions
from runner.pipeline.guests.missing.private import is_private
from runner.store.home import Home
from runner.workspace.git import Git
from tests.guest.made_up import saying, write


def verify(rig, *options, **more):
    return rig.runner("verify", "--trusted", "--json", *options, **more).json


def advised(record):
    return shlex.split(record["reason"].rpartition(" add ")[2])


def test_a_check_that_lacks_a_sibling_names_the_grant_and_does_not_blame_the_base(rig):
    write(rig.folder, {"our common/index.py": "", "our common/.git/HEAD": ""})
    script = "import os\nopen(os.path.abspath('../our common') + '/index.py')\n"
    rig.commit({"check.py": script})
    record = rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=("--verify", "python3 check.py"))

    assert record["outcome"] == "checks_failed"
    assert advised(record) == ["--ro", f"{rig.folder}/our common"]
    assert record["checks"][0]["lacked"] in record["reason"]
    assert verify(rig, "--verify", "python3 check.py", *advised(record))["outcome"] == "verified"


def test_a_setup_that_lacks_a_programs_file_or_a_program_says_so(rig):
    reader = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/table"\n'
    write(rig.home, {"apps/one/one": reader, "apps/one/table": "", "loose": saying("")})
    (rig.home / "bin").mkdir()
    (rig.home / "bin/one").symlink_to(rig.home / "apps/one/one")
    rig.commit({"install.sh": "one\n"})
    rig.env["PATH"] += f":{rig.home}/bin:{rig.home}"

    record = verify(rig, "--setup", "sh install.sh", "--verify", "true")
    assert record["outcome"] == "setup_failed"
    assert advised(record) == ["--ro", f"{rig.home}/apps/one/table"]
    prepared = rig.runner("prepare", "--trusted", "--setup", "one", "--verify", "loose", *advised(record))
    assert f"the program loose, which this machine has at {rig.home}/loose" in prepared.out


@pytest.mark.promise(2)
def test_a_guest_cannot_have_a_grant_advised_by_complaining(rig):
    write(rig.home, {"Documents/taxes.txt": "", ".ssh/config": "", "notes/plan.txt": ""})
    names = "bin/backup Documents/taxes.txt .ssh/config notes/plan.txt"
    complain = f'for name in {names}; do echo "cat: {rig.home}/$name: No such file or directory"; done; false'
    rig.commit({"check.sh": "false", "README": f"Put the server in {rig.home}/.ssh/config"})
    write(rig.home, {"bin/backup": f"#!/bin/sh\ntar c {rig.home}/Documents\n"})
    rig.env["PATH"] += f":{rig.home}/bin"
    work = f"echo {shlex.quote(complain)} > check.sh; echo {rig.home}/notes/plan.txt > a.txt"
    check = "sh check.sh"
    record = rig.start(Shell(work), hand_off("check.sh", "a.txt"), args=("--verify", check))
    assert record["reason"].endswith("exited with 1, and fails on the base too")

    rig.git("switch", "-q", record["branch"])
    assert verify(rig, "--verify", check)["checks"][0]["lacked"] is None

    # A stranger's files are the base of `check`.
    rig.git("switch", "-qc", "theirs")
    rig.commit({"check.sh": f"cat {rig.home}/notes/plan.txt"})
    checked = rig.runner("check", "--base", "theirs", "--json", "--verify", "sh check.sh").json
    assert checked["checks"][0]["lacked"] is None
    assert advised(verify(rig, "--verify", "sh check.sh")) == ["--ro", f"{rig.home}/notes/plan.txt"]


def test_no_private_place_is_advised_even_where_the_project_names_it(tmp_path, monkeypatch):
    private = [".m2/repository/a.jar", "certs/site.key", "app/.env", "deploy/secrets.yml", "codex/sessions/a"]
    private += ["xdg/gh/hosts.yml", "hidden/test_a.py", "state/runs/a", "closed", "old-home/.ssh/config"]
    write(tmp_path, dict.fromkeys([*private, "data/a.csv", "sibling/.git/HEAD"], ""))
    (tmp_path / "closed").chmod(0o600)
    (tmp_path / "link").symlink_to(".m2/repository")
    for name, folder in {"HOME": ".", "CODEX_HOME": "codex", "XDG_CONFIG_HOME": "xdg", "RUNNER_HOME": "state"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    names = [*private, ".", "..", "app", "certs", "old-home", "link", "data", "data/a.csv", "sibling"]
    advisable = [name for name in names if not is_private(tmp_path / name, Home.current(), [tmp_path / "hidden"])]
    assert advisable == ["data", "data/a.csv", "sibling"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("cat /srv/set/a.csv", "/srv/set/a.csv"),
        ("tool --data=/srv/set/ --fast", "/srv/set"),
        ("cat /srv/set/*.csv", "/srv/set"),
        ("cd ../../set", "/srv/set"),
        ("cat /srv/set/b.csv /srv/settings /other/srv/set ../set.txt ..", None),
    ],
)
def test_only_a_whole_path_counts_as_named(command, named):
    wanted = Path("/srv/set/a.csv")
    found = Mentions(command, [], Path("/srv/repo"), None).nearest([wanted])
    assert found == ({wanted: Path(named)} if named else {})


def test_a_compiled_program_speaks_only_for_the_files_beside_it(tmp_path):
    write(tmp_path, {"script": "#!/bin/sh\ncat /srv/set table", "compiled": "ELF\0/srv/set\0table\0"})
    far, near = wanted = [Path("/srv/set"), tmp_path / "table"]
    assert list(Mentions("", [tmp_path / "script"], None, None).nearest(wanted)) == [far, near]
    assert list(Mentions("", [tmp_path / "compiled"], None, None).nearest(wanted)) == [near]


def test_the_base_is_searched_however_long_a_guests_paths_are(rig):
    base = (Git(rig.repo), rig.commit({"README": "The data is in /srv/set/"}))
    long = [Path(f"/{number}{'x' * 1900}", *"a" * 29) for number in range(120)]
    wanted = Path("/srv/set/a.csv")
    assert Mentions("", [], None, base).nearest([*long, wanted]) == {wanted: wanted.parent}


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("cat: /a b/c: No such file or directory", "/a b/c"),
        ("/usr/bin/tool: 12: .: cannot open /etc/tool.d/x: No such file", "/etc/tool.d/x"),
        ("npm error enoent ENOENT: no such file or directory, open '/common/package.json'", "/common/package.json"),
        ("error: Distribution not found at: file:///common", "/common"),
        ("java.io.FileNotFoundException: ../data/a.csv (No such file or directory)", "../data/a.csv"),
        ("ls: cannot access \u2018/a b\u2019: No such file or directory", "/a b"),
    ],
)
def test_the_path_in_a_complaint_is_found(line, path):
    assert path in paths_in(f"reading /other\n{line}\n")
    assert "/other" not in paths_in(f"reading /other\n{line}\n")


def test_the_program_in_a_complaint_is_found():
    lines = ["bash: line 1: a: command not found", "sh: 1: b: not found", "make[1]: c: No such file or directory"]
    lines += ["/usr/bin/env: \u2018d\u2019: No such file or directory", "Error: spawn e ENOENT", "error: f: not found"]
    assert programs_in("\n".join(lines)) == list("abcde")


@pytest.mark.promise(2)
def test_a_repair_is_not_told_what_this_machine_has(rig):
    write(rig.home, {"loose": saying("")})
    rig.env["PATH"] += f":{rig.home}"
    rig.commit({"check.sh": "true"})
    steps = (Shell("echo loose > check.sh"), hand_off("check.sh"), hand_off("check.sh"))
    record = rig.start(*steps, args=("--verify", "sh check.sh", "--attempts", "2"))
    assert f"{rig.home}/loose" in record["attempts"][0]["reason"]
    told = "".join(path.read_text() for path in Path(record["run_dir"]).glob("*prompt*"))
    assert "did not accept" in told
    assert "this machine has" not in told
