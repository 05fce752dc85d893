import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

import runner
from runner.snippets import languages
from runner.store.journal import Journal

EVERYWHERE = pytest.mark.parametrize("backend", ["bubblewrap", "docker", "e2b"], indirect=True)


@EVERYWHERE
def test_a_result_has_the_streams_and_the_exit_code(backend):
    done = runner.execute("import sys\nprint('.é')\nsys.stderr.buffer.write(b'\\xff')\nsys.exit(127)", task_id="t")
    assert done.status == "error"
    assert done.stdout == ".é\n"
    assert done.stderr == "�"
    assert done.exit_code == 127
    assert done.limit_hit is None
    assert abs((datetime.now(UTC) - datetime.fromisoformat(done.timestamp)).total_seconds()) < 170
    assert json.loads(json.dumps(done.as_json()))["execution_id"] == done.execution_id


def test_each_language_runs():
    assert runner.execute("words=(a b); echo ${words[1]}", "bash").stdout == "b\n"
    assert runner.execute("console.log(require('os').EOL.length)", "js").stdout == "1\n"
    assert runner.execute("console.log(await 2)", "javascript", filename="a.mjs").stdout == "2\n"
    assert runner.execute("", "shell").status == "success"


def test_typescript_runs_where_node_strips_types_and_is_refused_elsewhere(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ.get('SANDBOXED_TEST_NODE', '/usr/bin')}:/usr/bin:/bin")
    code = "const answer: number = 42; console.log(answer)"
    if subprocess.run(["node", "--experimental-strip-types", "--version"], capture_output=True).returncode == 0:
        done = runner.execute(code, "typescript")
        assert done.stdout == "42\n"
        assert done.stderr == ""
    else:
        with pytest.raises(runner.Refusal, match=r"typescript needs node 22\.6"):
            runner.execute(code, "typescript")


@pytest.mark.parametrize("backend", ["docker"], indirect=True)
def test_a_runtime_that_the_image_lacks_is_refused_by_name(backend, monkeypatch):
    monkeypatch.setattr(languages, "LANGUAGES", [languages.named("js")._replace(runtimes=("bun", "deno run"))])
    with pytest.raises(runner.Refusal, match=r"javascript needs node, .* the image localhost/sandboxed-test"):
        runner.execute("1", "javascript", task_id="t")
    [logged] = runner.executions("t")
    assert "needs node" in logged["reason"]


@pytest.mark.promise(2, 6)
@pytest.mark.parametrize("backend", ["bubblewrap", "docker"], indirect=True)
def test_a_snippet_gets_nothing_of_the_host_and_nothing_of_the_last_one(backend, state, tmp_path, monkeypatch):
    login = Path.home() / ".codex/auth.json"
    login.parent.mkdir()
    login.write_text("made up")
    monkeypatch.setenv("HOST_ONLY", "1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        # These are an agent's settings.
        state.mkdir()
        (state / "config.toml").write_text(f"env = ['HOST_ONLY']\nro = ['{login}']\nallow_host = ['127.0.0.1:{port}']")
        code = f"""env | grep -i -e HOST_ONLY -e proxy -e RUNNER
            for path in {login} {state} mark ~/mark /tmp/mark; do [ -e $path ] && echo sees $path; done
            ls -l /proc/$$/fd/ | grep -e /etc/ -e memfd
            for path in /mark /usr/mark /etc/mark /etc/passwd; do touch $path 2>/dev/null && echo wrote $path; done
            (: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo connected
            touch mark ~/mark /tmp/mark && [ $(id -u) != 0 ] &&
                grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status"""
        for _ in range(2):
            seen = runner.execute(code, "shell").stdout
            assert seen.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]


@pytest.mark.parametrize("backend", ["bubblewrap", "docker", "sbx", "e2b"], indirect=True)
@pytest.mark.promise(8)
def test_files_go_in_read_only_and_come_out_as_data(backend, tmp_path):
    data = tmp_path / "my data.bin"
    shared = tmp_path / "shared"
    out = tmp_path / "new/out"
    data.write_bytes(bytes(range(256)))
    data.chmod(0o666)
    shared.mkdir()
    (shared / "note").write_text("note")
    (tmp_path / "private").write_text("not for the guest")
    code = f"""cat {shared}/note; echo x 2>/dev/null >>'my data.bin' && echo wrote
        mkdir -p sub .git/hooks; cat 'my data.bin' >sub/copy; chmod 4755 sub/copy; echo x >.git/hooks/pre-commit
        ln -s {tmp_path}/private link; ln -s {tmp_path} folder; mkfifo fifo; echo z >closed; chmod 0 closed; exit 3"""
    done = runner.execute(code, "shell", files=[data], ro=[shared], out=out)
    assert done.stdout == "note"
    assert done.exit_code == 3
    assert done.files == ["closed", "sub/copy"]
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == ["closed", "sub", "sub/copy"]
    assert (out / "sub/copy").read_bytes() == data.read_bytes() == bytes(range(256))
    assert not (out / "sub/copy").stat().st_mode & 0o7111
    assert any(".git/hooks/pre-commit" in warning for warning in done.warnings)


def test_sparse_files_cannot_multiply_on_the_way_out(tmp_path):
    done = runner.execute("truncate -s 3m a b c", "shell", disk="4m", out=tmp_path / "out")
    assert done.status == "success"
    assert len(done.files) == 1
    [warning] = done.warnings
    assert "past the disk limit" in warning


def test_the_code_is_in_the_log_before_it_runs_and_is_found_by_its_task(monkeypatch):
    from runner.sandbox.bubblewrap.sandbox import BubblewrapSandbox

    seen = []
    run = BubblewrapSandbox.run
    monkeypatch.setattr(BubblewrapSandbox, "run", lambda *given: seen.append(runner.executions("../t")) or run(*given))
    first, _, last = (runner.execute(f"echo {n}", "sh", task_id=task) for n, task in enumerate(["../t", "u", "../t"]))
    [while_first_ran], *_ = seen
    assert while_first_ran["code"] == "echo 0"
    assert while_first_ran["status"] == "running"
    assert runner.executions("../t") == [{**first.as_json(), "code": "echo 0"}, {**last.as_json(), "code": "echo 2"}]
    assert len(runner.executions()) == 3
    assert runner.executions("t") == []


def test_a_snippet_that_cannot_be_logged_is_not_run(monkeypatch, state, tmp_path):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Journal, "append", full)
    with pytest.raises(runner.RunnerError, match="could not be logged, so it was not run"):
        runner.execute("touch ran", "shell", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert not list(state.glob("snippets/*/*"))


def test_the_scan_warns_blocks_or_is_off():
    code = "import os\nos.system('echo ran')"
    warned, blocked, off = (runner.execute(code, scan=mode, task_id=mode) for mode in ("warn", "block", "off"))
    assert warned.stdout == "ran\n"
    assert [found["line"] for found in warned.findings] == [2]
    assert blocked.status == "blocked"
    assert blocked.stdout == ""
    assert blocked.exit_code is None
    assert blocked.backend is None
    assert off.stdout == "ran\n"
    assert off.findings == []
    [logged] = runner.executions("block")
    assert logged["code"] == code
    assert runner.execute("print('os.system')", scan="block").status == "success"


def test_many_threads_keep_their_snippets_apart():
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda number: runner.execute(f"echo {number} >f; cat f", "shell"), range(24)))
    assert [one.stdout for one in done] == [f"{number}\n" for number in range(24)]
    assert len({record["execution_id"] for record in runner.executions()}) == 24


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"language": "ruby"}, "choose one of: python"),
        ({"timeout": "soon"}, "--timeout: 'soon' is not a duration"),
        ({"timeout": 0}, "--timeout: 0 is too little"),
        ({"memory": 512}, "like 512m"),
        ({"cpus": "nan"}, "--cpus"),
        ({"scan": "yes"}, "warn, block or off"),
        ({"task_id": "a\nb"}, "--task-id"),
        ({"tmeout": 1}, "no option named 'tmeout'"),
        ({"backend": "freestyle"}, "no back end named"),
        ({"allow_host": "https://example.com"}, "is a URL"),
        ({"files": "/no/such/file"}, "does not exist"),
        ({"files": ["/etc/hosts", "/tmp/hosts"]}, "two files called hosts"),
        ({"ro": "~"}, "your home folder"),
        ({"out": "/usr"}, "--out /usr"),
        ({"code": "#" * (2**20 + 1)}, "longer than 1 MiB"),
        ({"code": "'\ud800'"}, "not valid Unicode"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, said):
    with pytest.raises((runner.UsageError, runner.Refusal), match=said):
        runner.execute(**{"code": "print(1)", **options})
