import codecs
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner.errors import UsageError
from runner.features.demo.model import Shell, hand_off
from runner.preflight import grants
from runner.preflight.project import Project
from runner.store import trust
from runner.store.home import Home

NAMES = [b".env", b"a", b"b", b"a ", b" a", b"#a", b"!a", b"\t", b"a\r", b"a\rb", b"caf\xe9", b"sub/a", b"sub/b"]
NAMES += [f"a{separator}b".encode() for separator in "\f\v\x1c\x85\u2028"] + [codecs.BOM_UTF8 + b"a"]


@pytest.fixture
def project(tmp_path):
    repo = tmp_path / "repo"
    (repo / "sub").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", repo], check=True)
    for name in NAMES:
        (repo / os.fsdecode(name)).touch()
    return Project.at(repo)


def included(project, content):
    (project.folder / ".worktreeinclude").write_bytes(content)
    found = grants.included_files(project.repository, project.include_patterns(), Home.current())
    return set(map(os.fsencode, found))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (b".env  \n", {b".env"}),
        (b"a\\ \n", {b"a "}),
        (b"#a\n", set()),
        (b"\\#a\n\\!a", {b"#a", b"!a"}),
        (b"sub/*\n!sub/b\n", {b"sub/a"}),
        (b"\xef\xbb\xbf.env\r\n/a\r\n", {b".env", b"a"}),
        (b"\xef\xbb\xbf\xef\xbb\xbfa\n", {b"\xef\xbb\xbfa"}),
        (b"a\r\r\n", {b"a\r"}),
        (b"a\rb\n", {b"a\rb"}),
        (b"a\fb\n", {b"a\fb"}),
        ("# not\u2028.env\n".encode(), set()),
        (b"# caf\xe9\ncaf\xe9\n", {b"caf\xe9"}),
        (b"\t\n", {b"\t"}),
        (".env \r\n".encode("utf-16"), {b".env"}),
        (codecs.BOM_UTF16_BE + ".env".encode("utf-16-be"), {b".env"}),
    ],
)
def test_patterns_name_these_files(project, content, names):
    assert included(project, content) == names


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*NAMES, *[b"\n", b"\r\n"] * 5, b"\r", b" ", b"\\", b"#", b"!", b"*", b"/"])))
def test_any_file_names_what_git_itself_reads_in_it(project, pieces):
    ours = included(project, b"".join(pieces))
    listing = project.repository.git.fields("ls-files", "-oiz", "--exclude-from=.worktreeinclude")
    assert ours == set(map(os.fsencode, listing))


def test_utf_16_without_its_mark_is_refused_since_git_would_include_everything(project):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        included(project, "*.env\n".encode("utf-16-le"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_trust_that_was_stored_for_an_ordinary_file_still_holds(project, encoding, ending):
    stored = trust.grant(Home.current(), project.key, {".worktreeinclude": [".env ", "!café/*"]}, {})
    lines = ["# Secrets", ".env ", "", "  ", "\t", "!café/*"]
    (project.folder / ".worktreeinclude").write_bytes(ending.join(lines).encode(encoding))
    assert stored.changed_terms(project.terms(Home.current())) == []


def test_lines_that_end_in_cr_alone_get_a_warning(rig):
    (rig.repo / ".worktreeinclude").write_bytes(b"# Secrets\r.env\r")
    assert "save it with LF" in rig.runner("check", "--verify", "true").err


def test_a_run_is_given_a_file_whose_name_is_not_utf_8(rig):
    (rig.repo / ".worktreeinclude").write_bytes(b"caf\xe9.env \r\n")
    rig.commit({".gitignore": "*.env\n"})
    (rig.repo / os.fsdecode(b"caf\xe9.env")).write_text("given\n")
    record = rig.start(Shell("cat caf*.env >seen.txt"), hand_off("seen.txt"))
    assert rig.git("show", f"{record['branch']}:seen.txt") == "given"
