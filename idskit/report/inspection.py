"""The report of `inspect`, and the input file warnings that other reports include."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from idskit.contracts.errors import format_name_list
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import OUTSIDE_TIME_RANGE_CAUSE
from idskit.flows.records.application import RECORD_COUNTER_NAMES
from idskit.report.terminal import (
    format_count,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)

if TYPE_CHECKING:
    from idskit.workflows.inspect import InspectedFile, InspectionReport

MAX_DISPLAYED_LOCATION_COUNT = 5
MAX_FILE_WARNING_COUNT = 20
MAX_DETAILED_FILE_COUNT = 8  # with more files, `inspect` prints one table row per file
MAX_LISTED_FILE_COUNT = 200


def _describe_skipped_rows(file: FileReadStats) -> list[str]:
    messages = []
    for cause, skips in file.skipped_by_cause.items():
        if cause == OUTSIDE_TIME_RANGE_CAUSE:  # requested with --since or --until
            continue
        unit, numbers = ("line", skips.lines) if skips.lines else ("row", skips.rows)
        locations = ", ".join(map(str, numbers[:MAX_DISPLAYED_LOCATION_COUNT]))
        if skips.count > MAX_DISPLAYED_LOCATION_COUNT:
            locations += ", ..."
        plural = "s" * (skips.count > 1)
        messages.append(
            f"Skipped {format_count(skips.count, 'row')}: {cause} ({unit}{plural} {locations})."
        )
    return messages


def collect_file_warnings(
    files: Sequence[FileReadStats], *, excludes_unlabeled: bool = True
) -> list[str]:
    """Return warnings about skipped rows, unlabeled rows and reader assumptions.

    Each distinct warning appears once, prefixed with its paths unless it applies to all `files`.
    """
    paths_by_message = defaultdict(list)
    for file in files:
        messages = [*_describe_skipped_rows(file), *file.notes]
        if file.is_empty and OUTSIDE_TIME_RANGE_CAUSE not in file.skipped_by_cause:
            messages.append("The file contains no flows.")
        elif excludes_unlabeled and file.unlabelled and any(other.labels for other in files):
            messages.append(
                f"Excluded {format_count(file.unlabelled, 'unlabeled row')} "
                "from training and metrics."
            )
        for message in messages:
            paths_by_message[message].append(file.path)
    warnings = [
        message if len(paths) == len(files) else f"{format_name_list(paths, 2)}: {message}"
        for message, paths in paths_by_message.items()
    ]
    if len(warnings) > MAX_FILE_WARNING_COUNT:
        warnings[MAX_FILE_WARNING_COUNT:] = [
            f"And {len(warnings) - MAX_FILE_WARNING_COUNT:,} more warnings; see --json."
        ]
    return warnings


def render_inspection_report(inspection: InspectionReport) -> RenderableType:
    """Return one section per file, or a summary above MAX_DETAILED_FILE_COUNT files."""
    files, notes = inspection.files, inspection.notes
    if len(files) <= MAX_DETAILED_FILE_COUNT:
        return Group(
            *map(_render_file_details, files), render_section("Notes", *render_warnings(notes))
        )
    rows = (
        (file.path, file.format, f"{_get_valid_count(file):,}", f"{file.skipped:,}")
        for file in files[:MAX_LISTED_FILE_COUNT]
    )
    unlisted_count = len(files[MAX_LISTED_FILE_COUNT:])
    times = [time for file in files for time in (file.first, file.last) if time]
    compatible_file_counts = Counter(model for file in files for model in file.fits)
    nonempty_file_count = sum(bool(file.rows) for file in files)
    compatible_models = [
        model for model, count in compatible_file_counts.items() if count == nonempty_file_count
    ]
    summary = [
        ("Rows", _format_row_counts(files)),
        ("Records", _format_record_counts(files)),
        ("Time range", _format_time_range(min(times, default=None), max(times, default=None))),
        ("Labels", _format_label_counts(files)),
        ("Compatible models", ", ".join(compatible_models) or "none"),
    ]
    return Group(
        render_section(
            "Files",
            render_table(("Path", "Format", "Rows", "Skipped"), rows, text_column_count=2),
            *[f"And {unlisted_count:,} more; see --json."] * bool(unlisted_count),
        ),
        render_section(
            f"All {len(files):,} files",
            render_key_values(summary),
            *render_warnings([*collect_file_warnings(files), *notes]),
        ),
    )


def _get_valid_count(file: FileReadStats) -> int:
    return file.rows or file.record_count


def _format_row_counts(files: Sequence[FileReadStats]) -> str:
    valid_count = sum(map(_get_valid_count, files))
    skipped_count = sum(file.skipped for file in files)
    return f"{valid_count:,} valid, {skipped_count:,} skipped"


def _format_record_counts(files: Sequence[FileReadStats]) -> str:
    counts = {
        name: sum(file.tallies.get(name, 0) for file in files)
        for name in RECORD_COUNTER_NAMES.values()
    }
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _format_time_range(first: datetime | None, last: datetime | None) -> str | None:
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC" if first else None


def _format_label_counts(files: Sequence[FileReadStats]) -> str:
    counts = sum((file.labels for file in files), Counter[str]()).most_common()
    if counts and (unlabeled_count := sum(file.unlabelled for file in files)):
        counts.append(("unlabeled", unlabeled_count))
    return ", ".join(f"{name} {count:,}" for name, count in counts) or "none"


def _render_file_details(file: InspectedFile) -> RenderableType:
    counters = ", ".join(f"{count:,} {name}" for name, count in file.tallies.items() if count)
    model_details = [
        ("Labels", _format_label_counts([file])),
        ("Features", format_count(len(file.features), "column")),
        ("Common fields", ", ".join(file.common) or "none"),
        ("Assumptions", "\n".join(file.assumptions)),
        ("Compatible models", ", ".join(file.fits) or "none"),
    ]
    summary = render_key_values(
        [
            ("Format", f"{file.format}: {file.title}"),
            ("Dialect", file.dialect),
            ("Rows", _format_row_counts([file])),
            ("Counters", counters),
            ("Time range", _format_time_range(file.first, file.last)),
            *([] if file.is_record_file else model_details),
            ("SHA-256", file.sha256),
            *(("Archive", f"{archive.path}\n{archive.sha256}") for archive in file.archives),
        ]
    )
    empty_warnings = [f"{file.describe_empty_cause()}."] if file.is_empty else []
    return render_section(
        file.path,
        summary,
        *render_warnings([*empty_warnings, *_describe_skipped_rows(file), *file.notes]),
    )
