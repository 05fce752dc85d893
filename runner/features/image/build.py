"""Building the development image, or a project's own, under a tag that its content decides."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal, RunnerError, UsageError
from runner.models import Model
from runner.process import Sink, supervise
from runner.sandbox import backends
from runner.sandbox.container import DEFAULT_IMAGE, IMAGE_REPOSITORY
from runner.sandbox.container.engine import Engine
from runner.text import one_line
from runner.units import format_duration

DEFAULT_BASE = "debian:13-slim"
_PACKAGE = re.compile(r"[A-Za-z0-9][\w.+:=~<>/@-]*")
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_KEPT_OUTPUT = 4096


@dataclass(frozen=True)
class Recipe:
    base: str | None = None
    packages: Sequence[str] = ()
    file: Path | None = None
    context: Path | None = None

    def __post_init__(self) -> None:
        if self.file and (self.base is not None or self.packages):
            raise UsageError("bad_option", "--file excludes --from and --with", "put them into the Dockerfile")
        if self.file and not self.file.is_file():
            raise UsageError("bad_option", f"--file {self.file} is not a file", "name a Dockerfile")
        if self.context and not (self.file and self.context.is_dir()):
            raise UsageError("bad_option", "--context needs --file, and must be a folder", "check both")
        if self.base is not None and not _REFERENCE.fullmatch(self.base):
            raise UsageError("bad_option", f"--from {self.base!r} is not an image's name", "write it like debian:13")
        if odd := [package for package in self.packages if not _PACKAGE.fullmatch(package)]:
            raise UsageError("bad_option", f"--with {odd[0]!r} is not a package's name", "give --with once for each")

    def dockerfile(self) -> str:
        packages = "".join(f" '{package}'" for package in sorted(set(self.packages)))
        return (
            f"FROM {self.base or DEFAULT_BASE}\nUSER 0:0\nCOPY provision.sh /provision.sh\n"
            f"RUN sh /provision.sh{packages} && rm /provision.sh\nUSER 1000:1000\nWORKDIR /workspace\n"
        )


class Built(Model):
    backend: str
    image: str
    id: str
    default: bool
    """Whether runs use it when no image is named."""


def builders() -> list[str]:
    return backends.names_where(lambda can: can.builds_images)


def find_engine(name: str | None) -> Engine:
    able = builders()
    if name and name not in able:
        message = f"images are built for {' or '.join(able)}, not for {name!r}"
        raise UsageError("bad_option", message, "change --backend")
    problems = []
    for candidate in [name] if name else able:
        try:
            return Engine.find(candidate)
        except Refusal as problem:
            problems.append(problem)
    raise Refusal.of(problems)


def build(engine: Engine, recipe: Recipe, *, default: bool, options: Sequence[str], timeout: float, log: Sink) -> Built:
    """The engine's own cache decides what is built again, so a repeat is quick and gives the same tag."""
    with tempfile.TemporaryDirectory(prefix="runner-image-") as made:
        folder = Path(made)
        if recipe.file:
            file = recipe.file.absolute()
            context = (recipe.context or recipe.file.parent).absolute()
        else:
            file = folder / "Dockerfile"
            context = folder / "context"
            file.write_text(recipe.dockerfile())
            context.mkdir()
            shutil.copyfile(Path(__file__).with_name("provision.sh"), context / "provision.sh")
        # Not --iidfile: with Docker's containerd store, that can hold a digest by which no image is found.
        draft = f"{IMAGE_REPOSITORY}:building-{os.urandom(6).hex()}"
        try:
            _run_build(engine, ["--force-rm", f"--tag={draft}", f"--file={file}", *options, str(context)], timeout, log)
            return _tag_by_content(engine, draft, default=default)
        finally:
            with contextlib.suppress(RunnerError):
                engine.client.try_call("rmi", draft)


def _tag_by_content(engine: Engine, draft: str, *, default: bool) -> Built:
    if (found := engine.inspect("image", draft)) is None:
        message = f"the build succeeded, but {engine.client.name} does not have the image"
        raise RunnerError("build_failed", message, "unset BUILDX_BUILDER if it is set, and build it again")
    content = repr([found.get(key) for key in ("Architecture", "RootFS")] + [_settings(found["Config"])])
    tag = f"{IMAGE_REPOSITORY}:{hashlib.sha256(content.encode()).hexdigest()[:12]}"
    for name in (tag, DEFAULT_IMAGE) if default else (tag,):
        engine.client.call("tag", draft, name)
    return Built(backend=engine.client.name, image=tag, id=found["Id"], default=default)


def _settings(config: dict[str, object]) -> list[object]:
    """What a guest can tell of an image's config. The rest holds times and the ids of earlier steps."""
    return [config.get(key) for key in ("Env", "User", "WorkingDir", "Volumes", "Entrypoint", "Cmd")]


def _run_build(engine: Engine, arguments: list[str], timeout: float, log: Sink) -> None:
    tail = bytearray()

    def follow(chunk: bytes) -> None:
        chunk = _COLOUR.sub(b"", chunk)
        tail[:] = (tail + chunk)[-_KEPT_OUTPUT:]
        log(chunk)

    child = engine.client.start("build", *arguments)
    if supervise(child, timeout=timeout, stdout=follow, stderr=follow) == "deadline":
        raise RunnerError("build_failed", f"the build was not done after {format_duration(timeout)}", "raise --timeout")
    if child.returncode:
        said = one_line(" ".join(tail.decode(errors="replace").strip().splitlines()[-3:]), 600)
        raise RunnerError("build_failed", f"the build failed: {said}", "the build's output, above, has the details")
