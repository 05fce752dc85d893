"""The back ends by name, in the order in which they are tried. Each is imported only when it is used."""

from collections.abc import Callable
from importlib import import_module

from runner.errors import Refusal, RunnerError, UsageError
from runner.sandbox.protocol import Backend, BackendInfo, Capabilities, NotInstalled, Requirements

_CLASSES = {
    "bubblewrap": ("runner.sandbox.bubblewrap", "Bubblewrap"),
    "sbx": ("runner.sandbox.sbx", "DockerSandboxes"),
    "docker": ("runner.sandbox.container", "Docker"),
    "podman": ("runner.sandbox.container", "Podman"),
    "e2b": ("runner.sandbox.e2b", "E2B"),
}
PREFERRED = next(iter(_CLASSES))


def load(name: str) -> Backend:
    if name not in _CLASSES:
        raise UsageError("bad_option", f"there is no back end named {name!r}", f"choose one of: {', '.join(_CLASSES)}")
    module, attribute = _CLASSES[name]
    backend: Backend = getattr(import_module(module), attribute)()
    return backend


def names_where(is_able: Callable[[Capabilities], bool]) -> list[str]:
    """It imports every back end, so it is not for the start of a run or a snippet."""
    return [name for name in _CLASSES if is_able(load(name).capabilities)]


def choose(name: str | None, requirements: Requirements) -> BackendInfo:
    """The named back end, or the first that works. The choice is final: a run never moves to another one."""
    if name:
        if reason := _why_unfit(name, requirements):
            raise Refusal("bad_backend", reason, "leave out that option, or --backend")
        return _preflight(name, requirements)
    problems: dict[str, RunnerError] = {}
    for candidate in _CLASSES:
        if load(candidate).capabilities.remote or _why_unfit(candidate, requirements):
            continue
        try:
            info = _preflight(candidate, requirements)
        except UsageError:
            raise
        except RunnerError as problem:
            problems[candidate] = problem
            continue
        broken = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
        info.warnings[:0] = [f"using {candidate}, since {problem}" for problem in broken]
        return info
    broken = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
    to_fix = broken or list(problems.values())
    if len(to_fix) == 1:
        raise to_fix[0]
    causes = "; ".join(problem.message for problem in problems.values())
    raise Refusal("no_sandbox", f"no back end works here: {causes}", "\nor: ".join(problem.fix for problem in to_fix))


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
    can = load(name).capabilities
    seccomp = requirements.limits.seccomp
    if can.remote and not requirements.snippet:
        return f"{name} serves only `runner exec`, so that no login and no repository goes to a third party"
    if seccomp not in ("default", "unconfined") and not can.loads_seccomp_profiles:
        able = " and ".join(names_where(lambda other: other.loads_seccomp_profiles))
        return f"{name} cannot load the seccomp profile {seccomp}: only {able} read those"
    if requirements.backend_auth and not can.stores_secret:
        able = " or ".join(names_where(lambda other: other.stores_secret))
        return f"--backend-auth needs {able}, since {name} stores no secret"
    if requirements.image and not can.runs_images:
        return f"--image does not apply to {name}, which runs this machine's own programs"
    return None
