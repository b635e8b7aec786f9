"""The output of every `models` command except `show`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style

from idskit.report.terminal import (
    escape_control_characters,
    escape_text,
    format_count,
    format_percent,
    render_table,
    render_warnings,
)

if TYPE_CHECKING:
    from idskit.workflows.models.import_export import ExportResult, ImportResult
    from idskit.workflows.models.metadata import (
        AliasResult,
        DeleteResult,
        NoteResult,
        TagResult,
        VersionNote,
    )
    from idskit.workflows.models.repository import VersionListing
    from idskit.workflows.models.verify import VerificationReport

LISTING_HEADER = ("Model", "Recipe", "Task", "Input", "Created", "Accuracy", "Macro-F1")
TEXT_COLUMN_COUNT = 5
MAX_COLUMN_WIDTH = 24  # characters; a longer cell misaligns only its own row


def render_model_list(listings: Sequence[VersionListing], is_filtered: bool) -> RenderableType:
    """Return one row per version. Cells are padded manually: a Rich table takes 1 ms per row."""
    if not listings:
        hint = "No models are registered. Train one with: idskit train FILE --name NAME"
        return "No version matches the filters." if is_filtered else hint
    rows = [LISTING_HEADER, *map(_format_listing_row, listings)]
    widths = [
        min(MAX_COLUMN_WIDTH, max(map(cell_len, column))) for column in zip(*rows, strict=True)
    ]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= 80 else " "

    def format_line(cells: Sequence[str]) -> str:
        paddings = [
            " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)
        ]
        return gap.join(
            cell + padding if index < TEXT_COLUMN_COUNT else padding + cell
            for index, (cell, padding) in enumerate(zip(cells, paddings, strict=True))
        )

    lines, dim_style = [Segment(format_line(LISTING_HEADER), Style(bold=True))], Style(dim=True)
    for listing, cells in zip(listings, rows[1:], strict=True):
        lines.append(Segment(format_line(cells)))
        badges = [f"@{alias}" for alias in listing.aliases] + [f"#{tag}" for tag in listing.tags]
        if badges := ["Data leakage"] * bool(listing.leaks) + badges:
            lines.append(
                Segment(
                    escape_control_characters(f"  {' '.join(badges)}"),
                    None if listing.leaks else dim_style,
                )
            )
    return Segments(lines, new_lines=True)


def _format_listing_row(listing: VersionListing) -> tuple[str, ...]:
    input_format = listing.format if listing.features == "native" else "common"
    macro_f1 = listing.metrics.get("macro_f1")
    return (
        *(
            " ".join(escape_control_characters(cell).split())
            for cell in (listing.model, listing.recipe, listing.task, input_format)
        ),
        listing.created.date().isoformat(),
        format_percent(listing.metrics.get("accuracy")),
        "-" if macro_f1 is None else f"{macro_f1:.3f}",
    )


def render_alias_result(result: AliasResult) -> RenderableType:
    """Return the confirmation that an alias was set or removed."""
    if not result.model:
        return escape_text(f"Removed alias {result.alias}, which pointed to {result.previous}.")
    previous_note = (
        f" (previously {result.previous})" if result.previous not in (None, result.model) else ""
    )
    return escape_text(f"{result.alias} points to {result.model}{previous_note}.")


def render_tag_result(result: TagResult) -> RenderableType:
    """Return the version's tags after `models tag`."""
    return escape_text(f"Tags of {result.model}: {', '.join(result.tags) or 'none'}.")


def render_note_result(result: NoteResult) -> RenderableType:
    """Return the version's note count and notes after `models note`."""
    summary = escape_text(f"{result.model} has {format_count(len(result.user_notes), 'note')}.")
    return Group(summary, *render_notes_table(result.user_notes))


def render_notes_table(notes: Sequence[VersionNote]) -> list[RenderableType]:
    """Return a list containing one numbered table, or an empty list if `notes` is empty."""
    rows = ((number, f"{note.created:%Y-%m-%d}", note.text) for number, note in enumerate(notes, 1))
    return [render_table(("", "Date", "Note"), rows, text_column_count=3)] if notes else []


def render_delete_result(result: DeleteResult) -> RenderableType:
    """Return the confirmation of `models delete`, with the newest remaining version."""
    remaining_note = (
        f"The newest version is {result.newest}." if result.newest else "No versions remain."
    )
    return escape_text(f"Deleted {result.model}. {remaining_note}")


def render_export_result(result: ExportResult) -> RenderableType:
    """Return the exported file's path and SHA-256."""
    if result.format == "onnx":
        summary = escape_text(
            f"Exported {result.model} to {result.path}: an ONNX graph with "
            f"{format_count(len(result.inputs), 'input')}, which its metadata describes.\n"
            f"Largest score difference from the model: {result.max_score_difference:.2g}\n"
            f"SHA-256 {result.sha256}"
        )
        return Group(summary, *render_warnings(result.notes))
    return escape_text(
        f"Exported {result.model} to {result.path}. Aliases, tags and notes are not included.\n"
        f"SHA-256 {result.sha256}"
    )


def render_import_result(result: ImportResult) -> RenderableType:
    """Return the outcome of `models import` and the bundle's SHA-256."""
    messages_by_outcome = {
        "imported": f"Imported as {result.model}.",
        "unchanged": f"This bundle is already registered as {result.model}. Nothing changed.",
        "repaired": f"Repaired {result.model}: its corrupt copy was replaced with this bundle.",
    }
    return escape_text(f"{messages_by_outcome[result.outcome]}\nSHA-256 {result.sha256}")


def render_verification_report(result: VerificationReport) -> RenderableType:
    """Return the number of versions checked and one warning per problem."""
    problem_summary = (
        format_count(len(result.problems), "problem") if result.problems else "no problems"
    )
    summary = escape_text(f"Checked {format_count(result.checked, 'version')}: {problem_summary}.")
    return Group(summary, *render_warnings(problem.text for problem in result.problems))
