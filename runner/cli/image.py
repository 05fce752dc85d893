"""`runner image`."""

import codecs
import sys
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.options import seconds
from runner.cli.output import AsJson, say, say_json, write
from runner.config.layers import Layers
from runner.features.image import build as images
from runner.store.home import Home
from runner.text import printable

image = typer.Typer(help="Build a guest image for Docker or Podman.", rich_markup_mode=None)


@image.command()
def build(
    base: Annotated[
        str | None, typer.Option("--from", metavar="BASE", help=f"The base image. Default: {images.DEFAULT_BASE}.")
    ] = None,
    packages: Annotated[
        list[str] | None, typer.Option("--with", metavar="PACKAGE", help="One more system package. Repeatable.")
    ] = None,
    file: Annotated[Path | None, typer.Option(metavar="DOCKERFILE", help="Build this file instead.")] = None,
    context: Annotated[Path | None, typer.Option(metavar="DIR", help="Its context. Default: its folder.")] = None,
    default: Annotated[
        bool, typer.Option("--default", help="Use it when no --image is given, as a plain build is.")
    ] = False,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="docker or podman. Default: the first that works.")
    ] = None,
    network: Annotated[str | None, typer.Option(metavar="MODE", help="The build's network, such as `host`.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Run every step again, to get updates.")] = False,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="The build's deadline.")] = "30m",
    as_json: AsJson = False,
) -> None:
    """Build an image with git, Python, Node and a compiler, or your project's own."""
    recipe = images.Recipe(base, packages or (), file, context)
    deadline = seconds("--timeout", timeout)
    if backend is None:
        configured = Layers.read(None, {}, Path.cwd(), Home.current().config_file).merge(trusted=False).backend
        backend = configured if configured in images.builders() else None
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    built = images.build(
        images.find_engine(backend),
        recipe,
        default=default or recipe == images.Recipe(),
        options=[*([f"--network={network}"] if network else []), *(["--no-cache"] if no_cache else [])],
        timeout=deadline,
        log=lambda chunk: write(printable(decoder.decode(chunk)), sys.stderr),
    )
    if as_json:
        say_json(built.model_dump())
    else:
        say(built.image)
        named = "" if built.default else f" --image {built.image}"
        say(f"use it: runner start --backend {built.backend}{named} TASK", err=True)
