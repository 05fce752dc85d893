"""The back ends by name. Each is imported only when it is used."""

from importlib import import_module

from runner.errors import UsageError
from runner.sandbox.protocol import Backend, Needs, Offer

_CLASSES = {"bubblewrap": ("runner.sandbox.bubblewrap", "Bubblewrap")}
NAMES = tuple(_CLASSES)


def load(name: str) -> Backend:
    if name not in _CLASSES:
        raise UsageError("bad_option", f"there is no back end named {name!r}", f"choose one of: {', '.join(NAMES)}")
    module, attribute = _CLASSES[name]
    backend: Backend = getattr(import_module(module), attribute)()
    return backend


def choose(name: str | None, needs: Needs) -> Offer:
    return load(name or NAMES[0]).offer(needs)
