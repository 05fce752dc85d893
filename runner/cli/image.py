"""`runner image`."""

import typer

image = typer.Typer(help="Build a guest image for Docker or Podman.", rich_markup_mode=None)
