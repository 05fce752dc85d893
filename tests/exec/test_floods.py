"""Snippets that take too much. Each also ends by itself, should its limit fail."""

import pytest

import runner
from runner.sandbox.bubblewrap import sandbox as bubblewrap

ENGINES = pytest.mark.parametrize("backend", ["bubblewrap", "docker"], indirect=True)
WITH_E2B = pytest.mark.parametrize("backend", ["bubblewrap", "docker", "e2b"], indirect=True)

SPIN = "import time\nprint('began')\nend = time.monotonic() + 20\nwhile time.monotonic() < end: pass"
HOG = "import time\nheld = [b'x' * (10 << 20) for _ in range(25)]\ntime.sleep(10)\nprint('survived')"
FORKS = """import os, time
for _ in range(80):
    if not os.fork():
        time.sleep(10)
        os._exit(0)
time.sleep(10)
print('survived')"""
FILLER = """import os, time
held = []
for number in range(40):
    held.append(file := open(f'{FOLDER}/{number}', 'wb', 0))
    file.write(bytes(1 << 20))
    AFTER
time.sleep(10)
print('survived')"""


def filler(folder=".", after="pass"):
    return f"FOLDER = {folder!r}\n" + FILLER.replace("AFTER", after)


def ending(done):
    return done.status, done.limit_hit, done.stdout


@WITH_E2B
@pytest.mark.promise(5)
def test_an_endless_loop_times_out_and_keeps_its_output(backend):
    done = runner.execute(SPIN, timeout=1.5)
    assert done.status == "timeout"
    assert done.limit_hit == "timeout"
    assert done.stdout == "began\n"
    assert done.exit_code is None


@ENGINES
def test_cpu_time_is_counted_apart_from_the_clock(backend):
    assert ending(runner.execute(SPIN, cpu_time=1)) == ("timeout", "cpu_time", "began\n")
    assert runner.execute("sleep 1.2", "shell", cpu_time=1).status == "success"


@ENGINES
def test_a_memory_hog_is_killed(backend):
    done = runner.execute(HOG, memory="64m")
    assert done.status == "error"
    assert done.limit_hit == "memory"
    assert done.stdout == ""
    assert done.exit_code == 137
    assert done.reason == "it ran into --memory 64 MiB"


@ENGINES
def test_a_process_flood_is_stopped(backend):
    assert ending(runner.execute(FORKS, processes=24)) == ("error", "processes", "")


@WITH_E2B
def test_a_disk_filler_is_stopped(backend):
    done = runner.execute(filler(), disk="8m")
    assert done.status == "error"
    assert done.limit_hit == "disk"
    assert done.stdout == ""
    assert done.limits["disk"] == {"value": 8 << 20, "enforced": True, "mechanism": "polled"}


@pytest.mark.parametrize(
    "code",
    [
        filler("/home/guest"),
        filler(after="os.remove(file.name)"),
        "import os\nos.mkdir('closed', 0o300)\n" + filler("closed"),
        "for number in range(3000): open(str(number), 'w').close()",
        "open('one', 'wb').write(bytes(40 << 20))",
    ],
    ids=["in its home", "deleted but open", "in a closed folder", "empty files", "one file"],
)
def test_other_ways_to_fill_the_disk_count_too(code):
    assert ending(runner.execute(code, disk="8m")) == ("error", "disk", "")


def test_one_file_has_its_own_limit():
    for language, code in (("python", "open('f', 'wb').write(bytes(9999))"), ("shell", "head -c 9999 /dev/zero >f")):
        assert ending(runner.execute(code, language, file_size="4k")) == ("error", "file_size", "")
        assert runner.execute(code, language, file_size="10k").status == "success"


@WITH_E2B
def test_an_output_flood_is_cut_and_marked(backend):
    done = runner.execute("yes | head -c 20971520; echo last >&2", "shell")
    assert done.stdout == "y\n" * (1 << 19) + "\n[runner: 19 MiB of output truncated here]\n"
    assert done.status == "success"
    assert done.limit_hit == "output"
    assert done.truncated == ["stdout"]
    assert done.stderr == "last\n"


def test_an_endless_output_flood_still_times_out():
    done = runner.execute("timeout 20 yes é >&2", "shell", timeout=0.5, max_output=4)
    assert done.status == "timeout"
    assert done.limit_hit == "timeout"
    assert done.truncated == ["stderr"]
    assert done.stderr.startswith("é\n\n[runner: ")


@pytest.mark.parametrize(
    ("code", "limit"),
    [(HOG, "memory"), (filler("/tmp") + "\n", "memory"), (filler("/dev/shm"), "memory"), (FORKS, "processes")],
    ids=["hog", "files in /tmp", "files in /dev/shm", "forks"],
)
def test_the_limits_hold_without_control_groups(monkeypatch, code, limit):
    monkeypatch.setattr(bubblewrap, "plan_groups", lambda *_: {})
    done = runner.execute(code, **({"memory": "32m"} if limit == "memory" else {"processes": 24}))
    assert done.status == "error"
    assert done.limit_hit == limit
    assert done.stdout == ""
    assert done.limits[limit]["mechanism"] in ("polled", "rlimit")
