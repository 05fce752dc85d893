"""The real SDK against the double. What all back ends share is in the other files here."""

import io
import os
import tarfile

import pytest

import runner
from fixtures.e2b.double import KEY
from runner.files import private_folder
from runner.sandbox import backends
from runner.sandbox.e2b.transfer import unpack
from runner.sandbox.protocol import Mount, Presence
from runner.snippets import log
from runner.store.home import Home
from tests.backends import test_conformance as conformance


@pytest.fixture
def subject(e2b, tmp_path, monkeypatch):
    needs = conformance.Requirements(conformance.LIMITS, hidden=[], checkout=None, cache=tmp_path, snippet=True)
    monkeypatch.setitem(conformance._chosen, "e2b", backends.choose("e2b", needs))
    e2b.name = "e2b"
    yield conformance.Subject(e2b, private_folder(tmp_path / "subject"))
    assert not e2b.machines


# The parts of the conformance suite that need no shared folder, no secret and no gateway.
test_exit_codes = conformance.test_exit_codes_are_the_commands_own
test_the_guests_deadline = conformance.test_the_guests_deadline_ends_grandchildren
test_the_hosts_deadline = conformance.test_the_hosts_deadline_needs_no_help_from_the_guest
test_a_creation_cut_short = conformance.test_a_creation_that_was_cut_short_is_removed_from_its_first_handle


def test_words_stay_words_and_input_arrives_whole(subject):
    words = ["", "a b", "it's", '"$(echo no)" `x` \\n', "two\nlines\n", "é", "*"]
    assert subject.output('cat >copy; printf "%s\\0" "$@"', *words, stdin=conformance.NOISE).split("\0") == [*words, ""]
    assert (subject.tree / "copy").read_bytes() == conformance.NOISE


def test_a_silent_command_stops_when_told(subject, tmp_path):
    result, _, _ = subject.run("touch began; sleep 100", should_stop=lambda: any(tmp_path.glob("e2b/*/*/began")))
    assert result.ending == "stopped"
    assert (subject.tree / "began").exists()


@pytest.mark.promise(2)
def test_only_what_was_given_goes_up(e2b, tmp_path, state):
    given = private_folder(tmp_path / "given")
    (tmp_path / "private").write_text("stays on this machine")
    (given / "link").symlink_to(tmp_path / "private")
    done = runner.execute("env; ls given/", "shell", files=[given])
    assert done.status == "success"
    assert "E2B" not in done.stdout
    assert done.stdout.endswith("link\n")
    assert b"stays on this machine" not in e2b.uploaded
    [asked] = e2b.created
    assert asked["allow_internet_access"] is False
    assert not asked.get("envVars")
    assert KEY not in next(state.glob("snippets/log/*")).read_text()
    assert "read_only_root" in done.not_enforced
    assert "closed_dns" not in done.not_enforced


def test_sizes_and_hosts_are_asked_for_and_checked(e2b):
    done = runner.execute("", "shell", memory="1100m", cpus=1, allow_host=["*.example.com"])
    [asked] = e2b.created
    assert asked["memoryMB"] == 1024
    assert asked["cpuCount"] == 1
    assert done.limits["memory"]["value"] == 1 << 30
    assert asked["network"] == {"allowOut": ["*.example.com"], "denyOut": ["0.0.0.0/0"]}
    assert "closed_dns" in done.not_enforced
    assert "closed_dns" not in runner.execute("", "shell", allow_host=["192.0.2.1"]).not_enforced
    e2b.faults.add("fixed_size")
    for options, said in (
        ({"memory": "256m"}, "cannot hold this template to --memory"),
        ({"cpus": 0.5}, "whole CPUs"),
        ({"allow_host": "example.com:8443"}, "one port alone"),
        ({"image": "other"}, "template other not found"),
    ):
        with pytest.raises(runner.Refusal, match=said):
            runner.execute("", "shell", **options)
    assert not e2b.machines


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("E2B_API_KEY", "", "is not set"),
        ("E2B_API_KEY", KEY[:-1] + "f", "does not accept"),
        ("E2B_DEBUG", "true", "DEBUG"),
    ],
)
def test_a_bad_setup_is_named(e2b, monkeypatch, state, name, value, said):
    monkeypatch.setenv(name, value)
    with pytest.raises(runner.Refusal, match=said):
        runner.execute("")
    assert not list(state.glob("snippets/open/*"))


def test_a_lost_stream_is_no_result(e2b):
    e2b.faults.add("cut_stream")
    with pytest.raises(runner.RunnerError, match="E2B failed to run the command"):
        runner.execute("", "shell")
    assert not e2b.machines


@pytest.mark.promise(10)
def test_an_orphan_is_found_by_its_metadata_and_unknown_is_not_gone(e2b, monkeypatch):
    runner.execute("", "shell")  # so that preflight has been passed
    e2b.faults |= {"lose_answer", "sick"}
    with pytest.raises(runner.RunnerError, match="start a machine"):
        runner.execute("")
    (entry,) = log.unclosed(Home.current())
    _, second_request, *_ = e2b.created
    metadata = second_request["metadata"]
    e2b.create({"templateID": "base", "metadata": metadata})
    theirs = e2b.create({"templateID": "base", "metadata": {**metadata, "sandboxed.owner": "another"}})
    with pytest.raises(runner.RunnerError, match="could not be confirmed"):
        log.recover(entry)
    e2b.faults.clear()
    with monkeypatch.context() as other_account, pytest.raises(runner.RunnerError, match="could not be confirmed"):
        other_account.setenv("E2B_DOMAIN", "example.com")
        log.recover(entry)
    assert len(e2b.machines) == 3
    log.recover(entry)
    assert list(e2b.machines) == [theirs.id]
    assert log.unclosed(Home.current()) == []


@pytest.mark.promise(10)
def test_an_id_alone_does_not_make_a_machine_ours(subject, e2b):
    theirs = e2b.create({"templateID": "base", "metadata": {"sandboxed.owner": "another"}})
    assert subject.attach({**subject.handles[-1], "id": theirs.id}).remove() is Presence.UNKNOWN
    e2b.kill(theirs.id)


@pytest.mark.promise(8)
def test_an_archive_writes_only_plain_files_into_writable_mounts(tmp_path):
    work = private_folder(tmp_path / "work")
    given = private_folder(tmp_path / "given")
    stream = io.BytesIO()
    (work / "link").symlink_to(given)
    (work / "replaced").symlink_to(given / "through")
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name in ("w/../given/up", f"w/{given}/absolute", "w/link/in", "w/replaced", "g/new", "w/fine"):
            archive.addfile(tarfile.TarInfo(name))
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
            odd = tarfile.TarInfo("w/odd")
            odd.type = kind
            odd.linkname = "/"
            archive.addfile(odd)
    mounts = [Mount(work, "/w", writable=True), Mount(given, "/g")]
    assert unpack(io.BytesIO(stream.getvalue()), mounts, 1 << 20)
    assert sorted(os.listdir(work)) == ["fine", "link", "replaced"]
    assert os.listdir(given) == []
    assert not unpack(io.BytesIO(stream.getvalue()), mounts, 10_000)


@pytest.mark.promise(3)
def test_start_refuses_it(rig, e2b):
    done = rig.runner("start", "--trusted", "--json", "task", env=e2b.env)
    assert done.code == 3
    assert e2b.created == []
    assert "third party" in done.json["error"]["message"]
