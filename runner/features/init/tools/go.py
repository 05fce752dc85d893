"""Go projects."""

import shlex

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree
from runner.proof.shell import values_of


def propose(tree: Tree, folder: Folder, ci: Ci) -> Project:
    setup = [] if tree.has(folder, "vendor/modules.txt") else ["go mod download"]
    tests = [step for step in ci.steps(folder, "go") if step.command[1:2] == ("test",) and step.is_literal]
    words = next((step.command for step in ci.take_first_job(tests)), ())
    options = [word for word in words if word in ("-race", "-short")]
    options += [f"-tags={tags}" for tags in values_of(words, "-tags")]
    return Project("go", folder, setup, ["go vet ./...", shlex.join(["go", "test", *options, "./..."])])
