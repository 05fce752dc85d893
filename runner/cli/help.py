"""`--help` under headings. Typer does that only with rich, which takes longer to load than the rest of the help."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from runner.config.help_groups import HelpGroup

_MOST_FLAGS_IN_ONE_LIST = 12
_AFTER_DASHES = "runner.after_dashes"


def words_after_dashes(ctx: Any) -> int:
    """How many of a command's arguments followed `--`, which the parser itself forgets."""
    return int(ctx.meta[_AFTER_DASHES])


class GroupedFlags(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1 if "--" in args else 0
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if len(self.params) <= _MOST_FLAGS_IN_ONE_LIST:
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", *HelpGroup)}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections[_heading_of(parameter)].append(row)
        _write(sections, formatter)


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in commands.items():
            row = (name.ljust(width), command.get_short_help_str(formatter.width))
            sections.setdefault(command.rich_help_panel, []).append(row)
        _write(sections, formatter)


def _heading_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return parameter.rich_help_panel or HelpGroup.MAIN


def _write(sections: dict[str, list[tuple[str, str]]], formatter: Any) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
