"""What the text of a script shows that it does. No shell is asked, since that would run it."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

_BEFORE_PROGRAM = r"(if|then|elif|else|do|while|until|!|\{|exec|command|time|env|\w+=\S*) "
_THIS_PROJECT = r"(-e|--editable=)?\.\.?/?(\[[^\]]*\])?( |$)"
_INSTALL = re.compile(
    rf"({_BEFORE_PROGRAM})*(\S*/)?"
    rf"(uv sync|(poetry|pdm) (install|sync)|(uv |\S+ -m ?)?pip[\d.]* install( \S+)*? {_THIS_PROJECT})"
)
_PACKAGE_MANAGER = re.compile(
    rf"({_BEFORE_PROGRAM}|npx )*(\S*/)?(?P<program>npm|pnpm|yarn|bun|run-s|run-p|npm-run-all)( (?P<arguments>.*))?"
)
_INSTALL_COMMANDS = {"ci", "i", "install", "add"}
_INSTALL_SCRIPTS = ("install", "prepare")
_ASSIGNMENT = re.compile(r"(?m)(?:^|[\s;])(\w+)=((?:\$\([^\n;]*\)|[^\s;])+)")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_PATH = re.compile(r"[\w./@+*?\[\]-]+")
_GLOB = re.compile(r"([^*?\[]*)/([^/]*[*?].*)")


class Glob(NamedTuple):
    folder: str
    """As written, less any start that only a shell could work out. Empty for the script's own folder."""
    pattern: str


def installs_project(text: str) -> bool:
    """Installing the project builds it, and its build can load any of its files."""
    return any(map(_INSTALL.match, _commands(text)))


def runs_package_script(text: str, name: str) -> bool:
    """Whether a command names this script of package.json, or makes the package manager run it unasked."""
    names = {name, re.sub("^(pre|post)", "", name)}
    for call in filter(None, map(_PACKAGE_MANAGER.fullmatch, _commands(text))):
        words = [word for word in (call["arguments"] or "").split() if not word.startswith("-")]
        installs = words[0] in _INSTALL_COMMANDS if words else call["program"] == "yarn"
        patterns = _INSTALL_SCRIPTS if installs else words
        if any(fnmatchcase(spelling, pattern) for spelling in names for pattern in patterns):
            return True
    return False


def mentions_package_script(text: str, name: str) -> bool:
    """A wider net, which also takes in a name that is kept in a variable."""
    return re.sub("^(pre|post)", "", name) in text or runs_package_script(text, name)


def globs_in(text: str) -> Iterator[Glob]:
    """Each folder whose files the script takes without naming them."""
    text = _unquoted(text)
    values = dict(_ASSIGNMENT.findall(text))
    text = _VARIABLE.sub(lambda variable: values.get(variable[1] or variable[2], variable[0]), text)
    for command in re.split(r"[;\n]", _VARIABLE.sub(" ", text)):
        for word in _PATH.findall(command):
            if (glob := _GLOB.fullmatch(word)) and (glob[1] or "dirname" in command):
                yield Glob(glob[1], glob[2])
        for word in _PATH.findall(command.partition("run-parts ")[2]):
            yield Glob(word, "*")


def _commands(text: str) -> list[str]:
    return [" ".join(command.split()) for command in re.split(r"[;&|()\n]", _unquoted(text))]


def _unquoted(text: str) -> str:
    return re.sub(r"""["']|\\\n""", "", text)
