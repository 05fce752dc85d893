"""JavaScript, TypeScript and shell, by patterns on the text without its comments."""

import bisect
import re
from collections.abc import Callable, Iterator, Mapping

from runner.snippets.scan.findings import SENSITIVE_PATH, Finding, finding, sensitive_path_in

# An unclosed piece runs to the end, so that no input makes the search quadratic.
_SCRIPT_PIECE = r"""(?s)//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|`(?:\\.|[^`\\])*`?"""
_LOADS = r"(?:\bfrom|\bimport\s*\(?|\brequire\s*\(|\bgetBuiltinModule\s*\()\s*\Z"
_MODULES = {
    "subprocess": ("child_process", "cluster"),
    "eval": ("vm",),
    "native_code": ("ffi", "ffi-napi", "koffi"),
    "socket": ("net", "tls", "dgram", "http", "https", "http2"),
    "recursive_delete": ("rimraf",),
}
_IN_SCRIPTS = {
    # A plain `.exec(` is mostly a regular expression's.
    "shell": r"\bexecSync\b|(?<![.\w$])exec\s*\(|\b(?:child_process|cp)\.exec\b|\bshell\s*:\s*true\b",
    "subprocess": r"\b(?:spawnSync|execFile|execFileSync|Deno\.Command|Bun\.spawn)\b|(?<![.\w$])spawn\s*\(",
    "eval": r"(?<![.\w$])(?:globalThis\.)?(?:eval|Function)\s*\(",
    "dynamic_import": r"""(?<![.\w$])(?:import\s*\(|require\s*\((?!\s*["'] *["']\s*\)))""",
    "native_code": r"\b(?:process|Deno)\.(?:dlopen|binding)\b",
    "recursive_delete": r"\b(?:rm|rmdir|remove)(?:Sync)?\s*\([^;]{0,200}?\brecursive\s*:\s*true",
    "socket": r"(?<![.\w$])fetch\s*\(|\bnew\s+WebSocket\b|\b(?:Deno|Bun)\.(?:connect|listen|serve)\b",
}

_SHELL_PIECE = r"""(?s)\\.|(?<![^\s;])#[^\n]*|'[^']*'?|"(?:\\.|[^"\\])*"?"""
_COMMAND = r"(?:^|[;&|(`{]|\b(?:then|do|else|sudo|exec|xargs|env|nohup)\b)[ \t]{0,80}(?:/(?:usr/)?bin/)?"
_IN_SHELL = {
    "shell": r"\|[ \t]*(?:sudo +)?(?:ba|da|z)?sh\b|\b(?:ba|da|z)?sh +-c\b",
    "subprocess": rf"{_COMMAND}(?:nohup|setsid|disown|sudo)\b|\|[ \t]*[\w:]{{1,80}}[ \t]*&[ \t]*;?[ \t]*}}",
    "eval": rf"{_COMMAND}eval\b",
    "dynamic_import": rf"{_COMMAND}(?:source|\.)[ \t]+\S+",
    "native_code": r"\bLD_PRELOAD=",
    "recursive_delete": rf"{_COMMAND}(?:rm\b[^\n;&|]{{0,200}}?\s(?:-[a-zA-Z]{{0,9}}[rR][a-zA-Z]*|--recursive)"
    r"|find\b[^\n;&|]{0,200}?\s-delete)\b",
    "socket": rf"{_COMMAND}(?:curl|wget|nc|ncat|socat|ssh|scp|telnet)(?![\w=-])|/dev/(?:tcp|udp)/",
}


def scan_script(code: str) -> Iterator[Finding]:
    line_of = _line_finder(code)
    for piece in re.finditer(_SCRIPT_PIECE, code):
        if piece[0].startswith("/"):
            continue
        text = piece[0][1:-1]
        start = piece.start()
        if sensitive_path_in(text):
            yield finding(line_of(start), "sensitive_path", text)
        for rule, modules in _MODULES.items():
            if text.rpartition(":")[2] in modules and re.search(_LOADS, code[max(start - 80, 0) : start]):
                yield finding(line_of(start), rule, text)
    yield from _matches(re.sub(_SCRIPT_PIECE, _without_script_text, code), _IN_SCRIPTS, line_of)


def scan_shell(code: str) -> Iterator[Finding]:
    line_of = _line_finder(code)
    uncommented = re.sub(_SHELL_PIECE, lambda piece: _blank(piece[0]) if piece[0][0] == "#" else piece[0], code)
    yield from _matches(uncommented, {"sensitive_path": SENSITIVE_PATH.pattern}, line_of)
    yield from _matches(re.sub(_SHELL_PIECE, _without_shell_text, code), _IN_SHELL, line_of)


def _without_script_text(piece: re.Match[str]) -> str:
    text = piece[0]
    if text.startswith("/") or len(text) < 2:
        return _blank(text)
    return text if text.startswith("`") and "${" in text else text[0] + _blank(text[1:-1]) + text[-1]


def _without_shell_text(piece: re.Match[str]) -> str:
    text = piece[0]
    return text if text.startswith('"') and ("$(" in text or "`" in text or "/dev/" in text) else _blank(text)


def _blank(text: str) -> str:
    """Of the same length, so that places in the code stay what they were."""
    return " " * len(text)


def _matches(code: str, patterns: Mapping[str, str], line_of: Callable[[int], int]) -> Iterator[Finding]:
    for rule, pattern in patterns.items() if code.strip() else ():
        for match in re.finditer(pattern, code, re.MULTILINE):
            yield finding(line_of(match.start()), rule, match[0].strip(" \t;&(`{"))


def _line_finder(code: str) -> Callable[[int], int]:
    ends = [match.start() for match in re.finditer("\n", code)]
    return lambda place: bisect.bisect_left(ends, place) + 1
