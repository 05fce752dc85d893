"""Where each package manager fetches from, by its own lock files and config. No registry is known here by name."""

from runner.features.init.registries import cargo, cmake, go, jvm, node, python

__all__ = ["cargo", "cmake", "go", "jvm", "node", "python"]
