import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.snippets.scan import scan

RISKY = {
    "python": [
        ("import os as o\no.system('ls')", 2, "shell"),
        ("from os import popen as p\n\np('ls')", 3, "shell"),
        ("from os import *\nsystem('ls')", 2, "shell"),
        ("import os\ndef f(): run('ls')\nrun = o.system\no = os", 2, "shell"),
        ("import os\ngetattr(os, 'system')('ls')", 2, "shell"),
        ("__import__('os').system('ls')", 1, "shell"),
        ("import sys\nsys.modules['os'].system('ls')", 2, "shell"),
        ("import subprocess as s\ns.run('ls', shell=True)", 2, "shell"),
        ("from subprocess import Popen\nPopen(['ls'])", 2, "subprocess"),
        ("import os\nos.fork()", 2, "subprocess"),
        ("import importlib as i\ni.import_module(name)", 2, "dynamic_import"),
        ("a, e = 1, eval\ne('1')", 2, "eval"),
        ("print(f'{exec(text)}')", 1, "eval"),
        ("import socket as s", 1, "socket"),
        ("from urllib import request\nrequest.urlopen(url)", 2, "socket"),
        ("open('/etc/shadow')", 1, "sensitive_path"),
        ("home / '.ssh' / name", 1, "sensitive_path"),
        ("from shutil import rmtree as tidy\ntidy(path)", 2, "recursive_delete"),
        ("from ctypes import CDLL", 1, "native_code"),
        ("print(1)\ndef (", 2, "not_scanned"),
        ("x" + ".y" * 5000, 1, "not_scanned"),
    ],
    "javascript": [
        ("/* a\nb */\nconst cp = require('node:child_process')", 3, "subprocess"),
        ("cp.execSync('ls')", 1, "shell"),
        ("const url = 'https://example.com'; eval(text)", 1, "eval"),
        ("`${new Function(text)}`", 1, "eval"),
        ("require(name)", 1, "dynamic_import"),
        ('import net from "net"', 1, "socket"),
        ("fs.rmSync(path, {\nrecursive: true })", 1, "recursive_delete"),
        ("fs.readFileSync('/etc/passwd')", 1, "sensitive_path"),
        ("process.dlopen(module, file)", 1, "native_code"),
    ],
    "shell": [
        ("# it's fine\ncd x && rm -fr y", 2, "recursive_delete"),
        ("cat script | sh", 1, "shell"),
        ('eval "$text"', 1, "eval"),
        ('echo "$(curl example.com)"', 1, "socket"),
        ('cat "$HOME/.aws/credentials"', 1, "sensitive_path"),
        ("source ./more", 1, "dynamic_import"),
        ("nohup work &", 1, "subprocess"),
    ],
}
HARMLESS = {
    "python": [
        "print('os.system(1); import socket; eval(2)')  # subprocess.run()",
        '"""/etc/passwd"""\nprint("never read /etc/passwd")',
        "import re, ast, platform\nre.compile('x'); ast.literal_eval('1'); platform.system(); model.eval()",
        "from re import compile\ncompile('x')",
        "requests = [1]\nrequests.append(2)",
        "import os\nprint(os.path.join('a', 'root'), os.getcwd())",
    ],
    "typescript": ["// eval(x)\nconsole.log('eval(x)', 'net', /a/.exec(text), require('fs'), page.docker)"],
    "shell": ["# rm -rf /etc/passwd\necho 'rm -rf x; eval y' curl; rm -f report; sort a | sha256sum"],
}


@pytest.mark.parametrize(("language", "case"), [(name, case) for name, cases in RISKY.items() for case in cases])
def test_risky_code_is_found_on_its_line(language, case):
    code, line, rule = case
    assert (line, rule) in [(finding.line, finding.rule) for finding in scan(code, language)]


@pytest.mark.parametrize(("language", "code"), [(name, code) for name, cases in HARMLESS.items() for code in cases])
def test_comments_strings_and_look_alikes_are_not(language, code):
    assert scan(code, language) == []


def test_a_crowd_of_mild_findings_hides_no_severe_one():
    found = scan("import socket\n" * 500 + "eval(text)", "python")
    assert len(found) == 200
    first, *_, last = found
    assert last.line == 501
    assert last.severity == "high"
    assert first.severity == "medium"


@given(st.lists(st.sampled_from([*"'\"`\\/*#\n\0\x1b(.=", "eval(", "import ", "rm -r ", "x", "/etc/passwd"])))
def test_any_text_gives_findings_that_are_safe_to_print(pieces):
    code = "".join(pieces)
    for language in RISKY:
        for finding in scan(code, language):
            assert 1 <= finding.line <= code.count("\n") + 2
            assert finding.message.isprintable()
