"""`runner diff` and `runner report` on one real run, with markup and terminal controls wherever text can come in."""

import json
import os
import re
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evals.rig import RUNNER, rigged
from runner.errors import UsageError
from runner.features.demo.model import Shell, hand_off
from runner.models import AuthRecord, RunRecord
from runner.review.report import outline, render
from runner.review.report.markdown import BODY_LIMIT, as_markdown
from runner.review.report.page import as_html

FILE = "<img src=x onerror=document.title=1>|`é\n# [a](b).txt"
TITLES = [
    "Proof",
    "Flagged files",
    "Warnings",
    "Claims",
    "Checks",
    "Diff",
    "Blocked hosts",
    "Sandbox",
    "Timeline",
    "Tokens",
]
PLACES = ("task", "summary", "item", "log", "content", "command")
OUR_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "header", "main", "footer", "section", "div", "p", "span"),
    *("h1", "h2", "h3", "strong", "code", "pre", "dl", "dt", "dd", "figure", "figcaption", "blockquote", "i", "ins"),
    *("del", "table", "thead", "tbody", "tr", "th", "td", "details", "summary", "ul", "li"),
}


def marker(place):
    return f"</title></pre></details><script>document.title=/{place}/</script>"


def hostile(place):
    return f"{marker(place)}\x1b[2J\u202e\n```\n## Forged\nverified: forged ![x](y) @someone fixes #1"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.texts = {}
        self._open = ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self._open = tag
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_endtag(self, tag):
        self._open = ""

    def handle_data(self, data):
        self.texts.setdefault(self._open, []).append(data)

    def text(self, *, outside=()):
        return "\n".join(text for tag, texts in self.texts.items() if tag not in outside for text in texts)


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


@pytest.fixture(scope="module")
def run():
    with rigged() as rig:
        rig.commit({"old name.txt": "same\n" * 9, "gone.txt": "gone\n", "tool.sh": "true\n"})
        work = f"""printf '%s\\n' {shlex.quote(hostile("content"))} > {shlex.quote(FILE)}
            printf '%s\\n' {shlex.quote(hostile("log"))} > log.txt; printf 'one\\r\\ndiff --git a/x b/x\\n\\377' > a.txt
            echo '* -diff diff=mine' > .gitattributes; printf '\\0\\1' > blob.bin; chmod +x tool.sh; rm gone.txt
            mv 'old name.txt' 'néw name.txt'; curl -s https://blocked.invalid/"""
        claimed = [{"command": command, "exit_code": 0} for command in ("cat log.txt; false", "exit 3", "never run")]
        handoff = hand_off("./a.txt", summary=hostile("summary"), open_items=[hostile("item")], checks=claimed)
        checks = ("--verify", "cat log.txt; false", "--verify", f"true {shlex.quote(hostile('command'))}")
        # Since files change after it, the claim about `exit 3` is not known to be false.
        record = rig.start(Shell("exit 3"), Shell(work), handoff, args=checks, task=hostile("task"))
        assert record["outcome"] == "checks_failed", record["reason"]
        yield rig, record


@pytest.mark.promise(8)
def test_the_page_holds_only_text_in_chromium(run):
    rig, _ = run
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        assert not os.environ.get("CI"), "Chromium is not installed"
        pytest.skip("Chromium is not installed")
    path = rig.folder / "report.html"
    assert rig.runner("report", "last", "-o", path).code == 0
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    done = rig.run(
        *(chromium, "--headless", *quiet.split(), "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={rig.folder}/chromium", "--dump-dom", path.as_uri()),
    )
    page = Page(done.out)
    assert page.texts["h2"] == TITLES, done.err
    assert page.texts["title"] == [f"checks_failed: {marker('task')}\\x1b[2J\\u…"]
    assert page.tags <= OUR_TAGS
    assert page.attributes <= {"lang", "charset", "http-equiv", "content", "name", "class", "style", "open"}
    assert not re.search(r"url\(|@import", "".join(page.texts["style"]))
    for text in (*map(marker, PLACES), FILE.replace("\n", "\\n"), "blocked.invalid:443"):
        assert text in page.text(outside=["title"])
    assert str(rig.folder) not in done.out


@pytest.mark.promise(8)
def test_markdown_keeps_others_text_in_code(run):
    rig, _ = run
    answer = rig.runner("report", "last", "--format", "markdown", "--json").json
    page = rendered(answer["text"])
    assert page.texts["h2"] == ["Verdict: "]
    assert page.texts["h3"] == TITLES
    assert answer["verdict"] == "checks_failed"
    assert page.tags <= OUR_TAGS
    for text in (*map(marker, PLACES), FILE.replace("\n", "\\n")):
        assert text in page.text()
    assert not re.search("@someone|#1|script|\x1b", page.text(outside=["code"]))
    assert str(rig.folder) not in answer["text"]


@given(st.lists(st.sampled_from([*"`|\\\n\r *<>&~\t", "\n```\n", "<a>", "[a](b)", "EVIL", "    ", "# "])).map("".join))
def test_no_text_gets_out_of_its_place(text):
    text = f"{text}EVIL{text}"
    cell = outline.own("before ") + outline.code(text) + outline.own(" after")
    blocks = [outline.Table([[cell, outline.quoted(text)]], ("A", "B")), outline.Table([[cell]]), outline.Note(cell)]
    blocks += [outline.Passage("Label", text), outline.Command(cell, text, passed=False)]
    tasks = [outline.Passage("Task", text)]
    sections = [outline.Section("End", blocks)]
    report = outline.Report("id", "blocked", "bad", text, text, tasks, [("Fact", cell)], sections)
    markdown = rendered(as_markdown(report))
    assert "EVIL" not in markdown.text(outside=["code"])
    assert markdown.text(outside=["code"]).count("after") == 5
    assert markdown.tags | Page("".join(as_html(report))).tags <= OUR_TAGS


@pytest.mark.promise(8)
def test_the_terminal_report_puts_the_verdict_first_and_claims_beside_facts(run):
    rig, _ = run
    text = rig.runner("report", "last").out
    verdict, *titles = [line for line in text.split("\n") if line and not line.startswith(" ")]
    assert verdict.startswith("checks_failed: ")
    assert titles == TITLES
    assert not re.search("[\x1b\u202e\r]", text)
    for line in (
        r"\.gitattributes +git runs or obeys it",
        r"\./a\.txt +also changed: \.gitattributes",
        r"cat log.txt; false exited with 0 +exit 1 in a fresh sandbox",
        r"exit 3 exited with 0 +exit 3 in the agent's log",
        r"never run exited with 0 +not in the agent's log",
        r"failed cat log.txt; false exit 1",
        r"Writable +/workspace",
        r"agent +[\d.]+m?s +#",
        r" 300 +0 +30 +0",
    ):
        assert re.search(line, text), (line, text)


@pytest.mark.parametrize(
    ("targets", "workspace"),
    [([], "/workspace"), (["/cache", "/workspace"], "/workspace"), (["/srv/tree", "/srv/home"], "/srv/tree")],
)
def test_an_absolute_claim_is_understood_without_the_journal(run, tmp_path, targets, workspace):
    _, record = run
    mounts = [{"source": "/srv", "target": target, "mode": "rw"} for target in targets]
    record = record | {
        "run_dir": str(tmp_path),
        "sandboxes": [{"backend": "sbx", "name": "remote", "role": "agent", "mounts": mounts}],
        "changed_files": ["a.txt"],
        "handoff": record["handoff"] | {"changed_files": [f"{workspace}/a.txt"]},
    }
    assert "the same 1 file" in render(RunRecord(**record), "markdown")


def test_a_huge_result_still_fits_a_pull_request(run, tmp_path):
    _, record = run
    big = "diff --git a/{0} b/{0}\n--- a/{0}\n+++ b/{0}\n@@ -0,0 +1,900 @@\n" + "+a long line of the result\n" * 900
    (tmp_path / "result.patch").write_text("".join(big.format(f"f{number}") for number in range(40)))
    record = record | {"run_dir": str(tmp_path)}
    text = render(RunRecord(**record), "markdown")
    assert len(text) <= BODY_LIMIT
    assert "38 of 40 files are not shown" in text
    noisy = record | {"checks": record["checks"] * 400}
    text = render(RunRecord(**noisy), "markdown")
    assert len(text) <= BODY_LIMIT
    assert rendered(text).texts["h3"] == TITLES
    assert "Too long for this page" in render(RunRecord(**record), "html")


def test_a_run_that_has_only_begun_has_a_report_but_no_diff(run):
    rig, _ = run
    folder = rig.state / "runs/0101-0000-aaaa"
    folder.mkdir()
    record = RunRecord(id=folder.name, task="Wait", auth=AuthRecord(mode="copy"), run_dir=str(folder))
    (folder / "record.json").write_text(record.model_dump_json())
    assert rig.runner("report", folder.name).out.startswith("interrupted: ")
    assert rig.runner("diff", folder.name, "--json").json["error"]["code"] == "not_finished"


@pytest.mark.promise(8)
def test_diff_obeys_neither_attributes_nor_the_users_settings(run):
    rig, _ = run
    ran = rig.folder / "ran"
    (rig.repo / ".git/info/attributes").write_text("* -diff\n")
    settings = {"diff.external": f"touch {ran}", "diff.noprefix": "true", "color.ui": "always"}
    for key, value in settings.items():
        rig.git("config", key, value)
    done = rig.runner("diff", "last", cwd=rig.folder)
    assert "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,3 @@\n-one\n+one\\r\n+diff --git a/x b/x\n+\\udcff\n" in done.out
    assert not re.search("[\x1b\u202e\r]", done.out)
    assert "--raw" in done.err
    assert not ran.exists()


def test_the_raw_patch_rebuilds_the_result(run):
    rig, record = run
    script = f"{shlex.join(RUNNER)} diff last --raw | git apply --cached && git write-tree && git reset -q"
    assert rig.run("sh", "-c", script).out.strip() == rig.git("rev-parse", f"{record['result_commit']}^{{tree}}")


def test_stat_counts_as_git_does_also_once_the_commit_is_gone(run):
    rig, record = run
    files = {file.pop("path"): file for file in rig.runner("diff", "last", "--stat", "--json").json["files"]}
    assert set(files) == set(record["changed_files"]) - {"old name.txt"}
    assert files["a.txt"]["added"] == 3
    assert files["a.txt"]["removed"] == 1
    assert files[FILE]["added"] == 4
    assert files["néw name.txt"]["old_path"] == "old name.txt"
    assert files["gone.txt"]["status"] == "deleted"
    text = rig.runner("diff", "last", "--stat").out
    for line in (r"\.gitattributes .*flagged: git", r"blob\.bin .*\(added, binary\)", r"tool\.sh .*\(executable\)"):
        assert re.search(line, text), text
    assert text.endswith(" 8 files, +12 -2\n")

    moved = shutil.copytree(record["run_dir"], rig.state / "runs/0101-0000-bbbb")
    (moved / "record.json").write_text(json.dumps(record | {"git_dir": str(rig.folder / "absent")}))
    later = rig.runner("diff", moved.name, "--stat", cwd=rig.folder)
    assert later.out == text
    assert "result.patch" in later.err


def test_an_unknown_format_is_a_usage_error(run):
    _, record = run
    with pytest.raises(UsageError, match="text, markdown, html"):
        render(RunRecord(**record), "pdf")
