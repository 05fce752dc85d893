"""The back ends by name, in the order in which they are tried. Each is imported only when it is used."""

from importlib import import_module

from runner.errors import Refusal, RunnerError, UsageError
from runner.sandbox.protocol import Backend, Needs, NotInstalled, Offer

_CLASSES = {
    "bubblewrap": ("runner.sandbox.bubblewrap", "Bubblewrap"),
    "sbx": ("runner.sandbox.sbx", "DockerSandboxes"),
    "docker": ("runner.sandbox.container", "Docker"),
    "podman": ("runner.sandbox.container", "Podman"),
}
NAMES = tuple(_CLASSES)


def load(name: str) -> Backend:
    if name not in _CLASSES:
        raise UsageError("bad_option", f"there is no back end named {name!r}", f"choose one of: {', '.join(NAMES)}")
    module, attribute = _CLASSES[name]
    backend: Backend = getattr(import_module(module), attribute)()
    return backend


def choose(name: str | None, needs: Needs) -> Offer:
    """The named back end, or the first that works. The choice is final: a run never moves to another one."""
    if name:
        if reason := _unfit(name, needs):
            raise Refusal("bad_backend", reason, "leave out that option, or --backend")
        return load(name).offer(needs)
    problems: dict[str, RunnerError] = {}
    for candidate in (candidate for candidate in NAMES if not _unfit(candidate, needs)):
        try:
            offer = load(candidate).offer(needs)
        except UsageError:
            raise
        except RunnerError as problem:
            problems[candidate] = problem
            continue
        passed = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
        offer.warnings[:0] = [f"using {candidate}, since {problem}" for problem in passed]
        return offer
    installed = [problem for problem in problems.values() if not isinstance(problem, NotInstalled)]
    if len(telling := installed or list(problems.values())) == 1:
        raise telling[0]
    causes = "; ".join(problem.message for problem in problems.values())
    raise Refusal("no_sandbox", f"no back end works here: {causes}", "\nor: ".join(problem.fix for problem in telling))


def _unfit(name: str, needs: Needs) -> str | None:
    if needs.backend_auth and name != "sbx":
        return f"--backend-auth needs sbx, since {name} stores no secret"
    if needs.image and name == "bubblewrap":
        return "--image does not apply to bubblewrap, which runs this machine's own programs"
    return None
