"""Generate `docs/cli.md` from the commands' help. Usage: python -m docs.reference"""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

from idskit.cli.app import app
from idskit.cli.options import build_read_options

REFERENCE_PAGE = Path(__file__).with_name("cli.md")
READ_OPTION_PARAMETERS = inspect.signature(
    build_read_options, annotation_format=Format.FORWARDREF
).parameters
PAGE_HEADER = """# Commands

`python -m docs.reference` generates this page from the commands' help.
[Conventions](conventions.md) describes what they share:
`FILE`, `REF`, exit statuses and `--json`, which every command takes.
"""


def walk_commands(group: Any = None, command_path: str = "idskit") -> Iterator[tuple[str, Any]]:
    """Yield the path, such as `idskit models list`, and the object of each leaf command."""
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from walk_commands(command, f"{command_path} {name}")
        else:
            yield f"{command_path} {name}", command


def render_reference() -> str:
    """Return the Markdown text of `docs/cli.md`."""
    sections, read_options = [PAGE_HEADER], {}
    for command_path, command in walk_commands():
        description, _, example = inspect.cleandoc(command.help).partition("Example: ")
        shared_parameters = [
            parameter
            for parameter in command.params
            if parameter.name in READ_OPTION_PARAMETERS and "models" not in command_path
        ]
        specific_parameters = [
            parameter
            for parameter in command.params
            if parameter not in shared_parameters and parameter.name != "as_json"
        ]
        read_options |= {parameter.name: parameter for parameter in shared_parameters}
        sections += [
            f"## `{command_path}`\n",
            f"{description.strip()}\n",
            f"```console\n{example}\n```\n",
        ]
        sections += [_format_parameter_table(specific_parameters)] * bool(specific_parameters)
        if shared_parameters:
            names = ", ".join(f"`{parameter.opts[0]}`" for parameter in shared_parameters)
            sections.append(f"It also takes the [reading options](#reading-options) {names}.\n")
    return "\n".join(
        [*sections, "## Reading options\n", _format_parameter_table(list(read_options.values()))]
    )


def _format_parameter_table(parameters: list[Any]) -> str:
    rows = ["| Argument | Meaning |", "|---|---|"]
    for parameter in parameters:
        choices = [
            choice
            for choice in get_args(parameter.type_descriptor.annotation)
            if isinstance(choice, str)
        ]
        value = "|".join(choices) or parameter.metavar or ""
        name = parameter.opts[0] if parameter.param_type_name == "option" else ""
        usage = f"{name} {value}".strip()
        if parameter.nargs < 0 or parameter.multiple:
            usage = usage.removesuffix("...") + "..."
        default_note = f" Default: `{parameter.default}`." * (
            parameter.default not in (None, "*") and parameter.default is not False
        )
        required_note = " Required." * bool(name and parameter.required)
        escaped_usage = usage.replace("|", "\\|")
        rows.append(f"| `{escaped_usage}` | {parameter.help}{default_note}{required_note} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    REFERENCE_PAGE.write_text(render_reference(), encoding="utf-8")
