"""Shared terminal rendering. Text from input files must be passed through `escape_text`."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from idskit.utils.escaping import escape_control_characters as escape_control_characters

MAX_NAME_LENGTH = 64  # characters
BLANK_LINE = Text(" ")  # an empty Text has zero width, so Rich omits it inside a section


def create_console(stderr: bool = False) -> Console:
    """Return a console with markup, emoji codes and highlighting disabled."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def render_to_string(renderable: RenderableType) -> str:
    """Return `renderable` as text for standard output, without trailing spaces."""
    console = create_console()
    with console.capture() as captured:
        # Leave long lines for the terminal to wrap, so that they can be copied as one line.
        console.print(renderable, crop=False)
    return "\n".join(line.rstrip(" ") for line in captured.get().rstrip("\n").split("\n"))


def escape_line(text: str) -> str:
    """Return `text` as one line, with line breaks and invisible characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_untrusted_text(text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `escape_line(text)`, shortened to `max_length` characters.

    The middle is omitted, because a domain or a path is identified by its end.
    """
    if len(text) > 2 * max_length:
        text = text[:max_length] + text[-max_length:]
    if len(line := escape_line(text)) <= max_length:
        return line
    head_length = max_length // 3
    return f"{line[:head_length]}[...]{line[head_length + 5 - max_length :]}"


def escape_text(value: object, style: str = "") -> Text:
    """Return `value` as literal text, without active terminal escape sequences or Rich markup."""
    if isinstance(value, Text):
        return value
    return Text(escape_control_characters(str(value)), style)


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage, or "-" for None. Never rounds to 0% or 100%."""
    if fraction is None:
        return "-"
    if 0 < fraction < 0.00005:
        return "<0.01%"
    return ">99.99%" if 0.99995 <= fraction < 1 else f"{fraction:.2%}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def render_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1
) -> Table:
    """Return a table with the first `text_column_count` columns left-aligned, the rest right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(
            escape_text(name),
            justify="left" if index < text_column_count else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(escape_text, row))
    return table


def render_key_values(pairs: Iterable[tuple[str, object]]) -> Table:
    """Return a two-column grid of `pairs`, omitting values that are None or empty."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        if value not in (None, ""):
            grid.add_row(escape_text(name), escape_text(value))
    return grid


def render_warnings(texts: Iterable[str]) -> list[RenderableType]:
    """Return a list containing one grid of warnings, or an empty list if `texts` is empty."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="yellow")
    grid.add_column(overflow="fold")
    for text in texts:
        grid.add_row("!", escape_text(text))
    return [grid] if grid.row_count else []


def render_section(title: str, *body: RenderableType) -> Group:
    """Return `body` indented under `title`, or an empty group if there is no `body`."""
    if not body:
        return Group()
    return Group(
        Text(),
        escape_text(title, "bold"),
        *(Padding(part, (0, 0, 0, 2), expand=False) for part in body),
    )


def collect_model_warnings(leaks: Iterable[str], detection_rate: float | None) -> list[str]:
    """Return one warning per cause in `leaks`, and one if the test `detection_rate` is 0."""
    warnings = [f"Data leakage inflates this model's test metrics: {cause}." for cause in leaks]
    if detection_rate == 0:
        warnings.append(
            "This model detected none of the attacks in its test set, so an absence of alerts "
            "does not show that the traffic is benign."
        )
    return warnings
