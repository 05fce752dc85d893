"""One sandbox's network rules in sbx. Every change names the sandbox: without that it is global, and for good."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.errors import RunnerError
from runner.sandbox.sbx.cli import Sbx

EVERYTHING = "**"
_NOBODY = "unlisted.invalid"


def resources(sbx: Sbx, decision: str, name: str | None = None, *, own: bool = False) -> list[str]:
    """What the rules for a sandbox, or the global ones, allow or deny. ``own`` leaves out the inherited ones."""
    rules = sbx.call_json("policy", "ls", *([name] if name else []), "--json").get("rules") or []
    chosen = [
        rule
        for rule in rules
        if rule.get("decision") == decision
        and rule.get("resource_type", "network") == "network"
        and (rule.get("scope") == f"sandbox:{name}" if own else name or rule.get("scope", "global") == "global")
    ]
    return list(dict.fromkeys(resource for rule in chosen for resource in rule.get("resources") or []))


def covers_more_than(pattern: str, host: str) -> bool:
    """Whether it is a wildcard that takes in ``host``. Deny beats allow, so it cannot be denied for the rest alone."""
    name = pattern.removesuffix(":443")
    spelled = re.escape(name).replace(r"\*\*", ".+").replace(r"\*", "[^.]+")
    return "*" in name and bool(re.fullmatch(spelled, host))


@dataclass(frozen=True)
class Rules:
    sbx: Sbx
    name: str

    def confirm_closed(self) -> None:
        inherited = resources(self.sbx, "allow", self.name)
        sample = [re.sub(r"\*+", "a", pattern) for pattern in inherited[:1] if "/" not in pattern]
        if EVERYTHING not in self._denied() or any(map(self._allows, [*sample, _NOBODY])):
            raise self._not_closed("sbx does not keep the sandbox's network closed")

    @contextlib.contextmanager
    def open_for(self, host: str) -> Iterator[None]:
        """Let the guest reach this one host through sbx's proxy, which adds the secret that sbx stores."""
        inherited = resources(self.sbx, "allow", self.name)
        target = f"{host}:443"
        others = [pattern for pattern in inherited if pattern not in (host, target)]
        if wide := [pattern for pattern in others if covers_more_than(pattern, host)]:
            raise self._not_closed(f"sbx's rule for {wide[0]} allows more than {host}")
        try:
            if fresh := sorted(set(others) - set(self._denied())):
                self._change("deny", ",".join(fresh))
            if others == inherited:
                self._change("allow", target)
            self._change("rm", "--resource", EVERYTHING, "--force")
            if set(others) - set(self._denied()) or self._allows(_NOBODY) or not self._allows(target):
                raise self._not_closed(f"sbx's rules cannot be made to allow {host} and nothing else")
            yield
        finally:
            with contextlib.suppress(RunnerError):  # the next command confirms it, or does not start
                self._change("deny", EVERYTHING)

    def _denied(self) -> list[str]:
        return resources(self.sbx, "deny", self.name, own=True)

    def _allows(self, target: str) -> bool:
        done = self.sbx.try_call("policy", "check", "network", "--sandbox", self.name, "--json", target)
        return self.sbx.parse_json(done.stdout.decode(errors="replace")).get("allowed") is not False

    def _change(self, verb: str, *words: str) -> None:
        self.sbx.call("policy", verb, "network", "--sandbox", self.name, *words)

    def _not_closed(self, message: str) -> RunnerError:
        return RunnerError("network_not_closed", message, "look at `sbx policy ls`, or choose another --backend")
