"""The back ends by name, in the order in which they are tried. Each is imported only when it is used."""

from importlib import import_module

from runner.errors import Refusal, RunnerError, UsageError
from runner.sandbox.protocol import Backend, BackendInfo, NotInstalled, Requirements

_CLASSES = {
    "bubblewrap": ("runner.sandbox.bubblewrap", "Bubblewrap"),
    "sbx": ("runner.sandbox.sbx", "DockerSandboxes"),
    "docker": ("runner.sandbox.container", "Docker"),
    "podman": ("runner.sandbox.container", "Podman"),
}
NAMES = tuple(_CLASSES)
# At a third party, so used only by name, and only for snippets.
_REMOTE = {"e2b": ("runner.sandbox.e2b", "E2B")}


def load(name: str) -> Backend:
    known = _CLASSES | _REMOTE
    if name not in known:
        raise UsageError("bad_option", f"there is no back end named {name!r}", f"choose one of: {', '.join(known)}")
    module, attribute = known[name]
    backend: Backend = getattr(import_module(module), attribute)()
    return backend


def choose(name: str | None, requirements: Requirements) -> BackendInfo:
    """The named back end, or the first that works. The choice is final: a run never moves to another one."""
    if name:
        if reason := _why_unfit(name, requirements):
            raise Refusal("bad_backend", reason, "leave out that option, or --backend")
        return _preflight(name, requirements)
    problems: dict[str, RunnerError] = {}
    for candidate in (candidate for candidate in NAMES if not _why_unfit(candidate, requirements)):
        try:
            info = _preflight(candidate, requirements)
        except UsageError:
            raise
        except RunnerError as problem:
            problems[candidate] = problem
            continue
        passed = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
        info.warnings[:0] = [f"using {candidate}, since {problem}" for problem in passed]
        return info
    installed = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
    if len(telling := installed or list(problems.values())) == 1:
        raise telling[0]
    causes = "; ".join(problem.message for problem in problems.values())
    raise Refusal("no_sandbox", f"no back end works here: {causes}", "\nor: ".join(problem.fix for problem in telling))


def _preflight(name: str, requirements: Requirements) -> BackendInfo:
    info = load(name).preflight(requirements)
    if lacking := [guard for guard in requirements.limits.guards if guard in info.not_enforced]:
        fix = "choose another --backend, or leave that out of the policy and --require"
        raise Refusal("limit_not_enforced", f"{name} cannot enforce {', '.join(lacking)} here", fix)
    if regions := requirements.limits.regions:
        info.not_enforced.append("region")
        info.warnings.append(f"{name} has no regions to choose from, so this is not enforced: {', '.join(regions)}")
    return info


def _why_unfit(name: str, requirements: Requirements) -> str | None:
    if name in _REMOTE and not requirements.snippet:
        return f"{name} serves only `runner exec`, so that no login and no repository goes to a third party"
    if requirements.limits.seccomp not in ("default", "unconfined") and name not in ("docker", "podman"):
        return (
            f"{name} cannot load the seccomp profile {requirements.limits.seccomp}: only docker and podman read those"
        )
    if requirements.backend_auth and name != "sbx":
        return f"--backend-auth needs sbx, since {name} stores no secret"
    if requirements.image and name == "bubblewrap":
        return "--image does not apply to bubblewrap, which runs this machine's own programs"
    return None
