"""Python, by its syntax tree: aliases are followed, and comments and strings are not taken for code."""

import ast
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator

from runner.snippets.scan.findings import Finding, finding, sensitive_path_in

# Each covers a dotted name and all that is below it. The first that matches decides.
_NAMES = {
    "shell": r"(os|posix)\.(system|popen)|subprocess\.get(status)?output"
    r"|asyncio(\.subprocess)?\.create_subprocess_shell",
    "subprocess": r"subprocess\.(run|call|check_call|check_output|Popen)|multiprocessing|pty\.(spawn|fork)"
    r"|(os|posix)\.(exec[lv]p?e?|spawn[lv]p?e?|posix_spawnp?|fork|forkpty)"
    r"|asyncio(\.subprocess)?\.create_subprocess_exec|concurrent\.futures\.ProcessPoolExecutor",
    "eval": r"builtins\.(eval|exec|compile)",
    "dynamic_import": r"builtins\.__import__|importlib\.(import_module|__import__|machinery|util\.spec_from_\w+)|runpy",
    "native_code": r"_?ctypes|cffi",
    "recursive_delete": r"shutil\.rmtree|os\.removedirs",
    "socket": r"_?socket|socketserver|asyncio\.(open|start)_(unix_)?(connection|server)|http\.(client|server)"
    r"|urllib\.request|urllib3|requests|httpx|aiohttp|ftplib|smtplib|telnetlib",
}
_RULE_OF_NAME = re.compile("|".join(rf"(?P<{rule}>(?:{names})(?:\.|$))" for rule, names in _NAMES.items()))
_IMPORTERS = {"builtins.__import__", "importlib.import_module"}
_MOST_MEANINGS = 16
_LONGEST_NAME = 200
_FILE = "<snippet>"
# Some releases of Python 3.11 share the parser's depth counter between threads.
_parsing = threading.Lock()
# What the parser has to say about a snippet's style is for the guest's stderr, not for the caller's.
warnings.filterwarnings("ignore", module=_FILE)


def scan_python(code: str) -> Iterator[Finding]:
    try:
        with _parsing:
            tree = ast.parse(code.removeprefix("\ufeff"), _FILE)
    except SyntaxError as error:
        # The guest's Python may be newer than ours, and run what ours cannot read.
        yield finding(error.lineno or 1, "not_scanned", error.msg)
        return
    except (ValueError, RecursionError, MemoryError):
        yield finding(1, "not_scanned", "it is nested too deeply")
        return
    nodes = list(ast.walk(tree))
    try:
        yield from _findings(nodes, _Names(nodes))
    except RecursionError:
        yield finding(1, "not_scanned", "it is nested too deeply")


def _findings(nodes: list[ast.AST], names: "_Names") -> Iterator[Finding]:
    unused_text = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant):
            text = node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
            if isinstance(text, str) and id(node) not in unused_text and sensitive_path_in(text):
                yield finding(node.lineno, "sensitive_path", text)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (finding(node.lineno, rule, module) for module in modules if (rule := _rule(module)))
        elif isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
            yield from (finding(node.lineno, rule, _shown(name)) for name in names.of(node) if (rule := _rule(name)))
        if isinstance(node, ast.Call) and any(_asks_for_shell(keyword) for keyword in node.keywords):
            for name in names.of(node.func):
                if _rule(name) == "subprocess":
                    yield finding(node.lineno, "shell", f"{name} with shell=True")


def _rule(name: str) -> str | None:
    match = _RULE_OF_NAME.match(name)
    return match.lastgroup if match else None


def _shown(name: str) -> str:
    return name.removeprefix("builtins.")


def _asks_for_shell(keyword: ast.keyword) -> bool:
    return keyword.arg == "shell" and not (isinstance(keyword.value, ast.Constant) and not keyword.value.value)


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class _Names:
    """What each name may stand for. Scopes are not told apart, so a name keeps every meaning that it is given."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self._meanings: dict[str, set[str]] = defaultdict(set, __builtins__={"builtins"})
        self._starred = {"builtins"}
        assignments: list[tuple[ast.expr, ast.expr]] = []
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    package = alias.name.partition(".")[0]
                    self._add(alias.asname or package, {alias.name if alias.asname else package})
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    if alias.name != "*":
                        self._add(alias.asname or alias.name, {f"{node.module}.{alias.name}"})
                    elif len(self._starred) < _MOST_MEANINGS:
                        self._starred.add(node.module or "")
            elif isinstance(node, ast.Assign):
                assignments += [(target, node.value) for target in node.targets]
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                assignments.append((node.target, node.value))
        # Twice, for a function that uses an alias which is made further down.
        for target, value in sorted(assignments, key=lambda pair: pair[0].lineno) * 2:
            self._assign(target, value)

    def of(self, node: ast.AST) -> list[str]:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            if known := self._meanings.get(node.id):
                return sorted(known)
            # After `from socket import *` the import is the finding, and not every name that follows it.
            return [f"{module}.{node.id}" for module in sorted(self._starred) if not _rule(module)]
        if isinstance(node, ast.Attribute):
            return [f"{base}.{node.attr}" for base in self.of(node.value) if len(base) < _LONGEST_NAME]
        if isinstance(node, ast.Subscript) and (key := _text(node.slice)):
            return [key] if "sys.modules" in self.of(node.value) else []
        if isinstance(node, ast.Call) and node.args and isinstance(node.func, ast.Name | ast.Attribute):
            called = self.of(node.func)
            if _IMPORTERS.intersection(called) and (module := _text(node.args[0])):
                return [module]
            if "builtins.getattr" in called and len(node.args) > 1 and (attribute := _text(node.args[1])):
                return [f"{base}.{attribute}" for base in self.of(node.args[0])]
        return []

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._add(target.id, set(self.of(value)))
        elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
            for pair in zip(target.elts, value.elts, strict=False):
                self._assign(*pair)

    def _add(self, name: str, meanings: set[str]) -> None:
        if len(self._meanings[name]) < _MOST_MEANINGS:
            self._meanings[name] |= meanings
