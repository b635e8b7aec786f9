"""The base classes of API results, which a notebook displays as the command's report."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType

NOTEBOOK_WIDTH = 100  # characters
# It sets no color, so that the notebook's light or dark theme applies.
HTML_TEMPLATE = (
    '<pre style="white-space:pre;overflow-x:auto;line-height:1.25;font-family:Menlo,'
    "'DejaVu Sans Mono',Consolas,monospace\">{code}</pre>"
)
# The eight ANSI colors, in shades that are readable on both white and black.
ANSI_COLORS = [
    *((96, 96, 96), (225, 65, 65), (35, 150, 75), (175, 125, 0)),
    *((60, 125, 230), (185, 80, 200), (0, 145, 160), (150, 150, 150)),
]


class DisplayedResult:
    """A result whose `__rich__` report is also its HTML form."""

    def __rich__(self) -> "RenderableType":
        raise NotImplementedError

    def _repr_html_(self) -> str:
        import io

        from rich.console import Console
        from rich.terminal_theme import TerminalTheme

        console = Console(
            file=io.StringIO(),
            width=NOTEBOOK_WIDTH,
            record=True,
            force_jupyter=False,
            markup=False,
            emoji=False,
            highlight=False,
        )
        console.print(self.__rich__(), crop=False)
        theme = TerminalTheme((255, 255, 255), (0, 0, 0), ANSI_COLORS)
        return console.export_html(theme=theme, code_format=HTML_TEMPLATE, inline_styles=True)


@dataclass(frozen=True)
class ReportResult[Report](DisplayedResult):
    """A workflow's `report`, whose fields are also attributes of this result."""

    report: Report
    _render_report: "Callable[[Report], RenderableType]" = field(repr=False, compare=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "report":  # unset while a copy is being created
            raise AttributeError(name)
        return getattr(self.report, name)

    def __dir__(self) -> list[str]:
        report: Any = self.report
        return [*super().__dir__(), *(report_field.name for report_field in fields(report))]

    def __rich__(self) -> "RenderableType":
        return self._render_report(self.report)
