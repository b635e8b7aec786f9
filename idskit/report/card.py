"""The training report of `train` and the model card of `models show`."""

import math
import shlex
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments

from idskit.contracts.architecture import Stage, View
from idskit.contracts.errors import format_name_list
from idskit.detector.bundle import MALFORMED_BUNDLE_ERRORS, build_malformed_bundle_error
from idskit.report.inspection import collect_file_warnings
from idskit.report.label_rules import render_label_rules, render_label_sources
from idskit.report.loss_curves import render_loss_curves
from idskit.report.metrics import render_metrics
from idskit.report.models import render_notes_table
from idskit.report.plots import render_threshold_curves
from idskit.report.terminal import (
    collect_model_warnings,
    escape_control_characters,
    format_count,
    format_percent,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)
from idskit.training.record import TrainingRecord
from idskit.training.steps import StepRun
from idskit.training.threshold import MAX_FALSE_ALARM_RATE

if TYPE_CHECKING:
    from idskit.workflows.models.card import ModelCard

MAX_VIEW_COLUMN_COUNT = 5
MAX_IMPORTANCE_ROW_COUNT = 10
BAR_WIDTH = 30
SPLIT_DESCRIPTIONS = {
    "random": "a random sample of rows",
    "time": "the latest rows",
    "file": "the last files",
}


def render_training_report(ref: str, record: TrainingRecord) -> RenderableType:
    """Return the summary, steps, audit and test metrics of the newly registered model `ref`."""
    return Group(*_render_overview(f"Registered {ref}", record))


def render_model_card(card: ModelCard) -> RenderableType:
    """Return the full model card. Raise `ModelError` if its training record is malformed."""
    try:
        return _render_card_sections(card)
    except MALFORMED_BUNDLE_ERRORS as error:
        # The record's settings and tables have no schema, and the bundle may be untrusted.
        raise build_malformed_bundle_error(card.model, error) from error


def _render_card_sections(card: ModelCard) -> RenderableType:
    record = card.record
    registry_fields = [
        ("Aliases", ", ".join(card.aliases)),
        ("Tags", ", ".join(card.tags)),
        ("Created", card.created and f"{card.created:%Y-%m-%d %H:%M} UTC"),
        ("SHA-256", card.sha256),
    ]
    overview, *result_sections = _render_overview(card.model, record, registry_fields)
    files_by_role = {"train": record.training_files, "test": record.test_files}
    file_hashes = render_key_values(
        (role, f"{file.path}, {format_count(file.rows, 'row')}\n{file.sha256}")
        for role, role_files in (files_by_role | {"calibrate": record.calibration_files}).items()
        for file in role_files
    )
    recipe = render_key_values(
        (settings.get("id", name), _format_settings(settings))
        for name, section in record.settings.items()
        for settings in (section if name == "steps" else [section])
    )
    timings = ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in record.timings.items())
    library_versions = ", ".join(f"{name} {version}" for name, version in record.libraries.items())
    return Group(
        overview,
        render_section("Notes", *render_notes_table(card.user_notes)),
        *result_sections,
        render_section("Curves on the test set", render_threshold_curves({0: card.curve}))
        if card.curve
        else Group(),
        _render_feature_importance(record.importance),
        *map(_render_stage, record.history),
        *map(_render_view_table, record.views),
        render_label_rules(record.label_rules),
        render_section("Recipe", recipe),
        render_section("Data files, with SHA-256", file_hashes),
        render_section(
            "Training run",
            render_key_values(
                [
                    ("Feature columns", ", ".join(record.columns)),
                    ("Timings", timings),
                    ("Libraries", library_versions),
                ]
            ),
        ),
        *_render_training_command(card),
    )


def _render_feature_importance(importance: dict[str, float]) -> RenderableType:
    top_fractions = {
        name: fraction
        for name, fraction in islice(importance.items(), MAX_IMPORTANCE_ROW_COUNT)
        if 0 < fraction <= 1
    }
    if not top_fractions:
        return Group()
    scale = BAR_WIDTH / max(top_fractions.values())
    rows = (
        (name, "█" * round(fraction * scale), format_percent(fraction))
        for name, fraction in top_fractions.items()
    )
    return render_section(
        "Feature importance",
        render_table(("Feature", "", "Importance"), rows, text_column_count=2),
    )


def _render_training_command(card: ModelCard) -> list[RenderableType]:
    if not card.retrain_command:
        return []
    title = "Command to retrain" + " (before calibration)" * bool(card.record.calibration_files)
    if not card.record.command:
        title += " (add any column, label and format options, which were not recorded)"
    command = escape_control_characters(shlex.join(card.retrain_command))
    unwrapped_command = Segments([Segment(f"  {command}")], new_lines=True)
    return [render_section(title, Group()), unwrapped_command]


def _render_overview(
    title: str, record: TrainingRecord, extra_fields: Sequence[tuple[str, object]] = ()
) -> list[RenderableType]:
    if record.false_alarms is not None:
        objective = f"a false alarm rate of at most {record.false_alarms:.4g}"
    elif record.settings.get("threshold") == {"rule": "capped"}:
        objective = f"few errors, with false alarms capped at {MAX_FALSE_ALARM_RATE:.0%}"
    else:
        objective = "the fewest errors"
    threshold_set = "calibration" if record.calibration_files else "validation"
    metrics, split = record.metrics, record.settings["split"]
    test_alert_rate = (
        None
        if metrics or record.test_alert_rate is None
        else format_percent(record.test_alert_rate)
    )
    training_paths = format_name_list((file.path for file in record.training_files), 3)
    test_paths = format_name_list((file.path for file in record.test_files), 3)
    row_counts = ", ".join(f"{count:,} {subset}" for subset, count in record.rows.items())
    summary = render_key_values(
        [
            ("Recipe", f"{record.recipe}, {record.task}, seed {record.seed}"),
            ("Warm start", record.warm_start and record.warm_start.model),
            ("Data", f"{training_paths} ({record.format})"),
            (
                "Build",
                ", ".join(sorted({file.build or "" for file in record.training_files} - {""})),
            ),
            *(
                (title, f"{time:%Y-%m-%d %H:%M:%S} UTC")
                for title, time in (("Since", record.since), ("Until", record.until))
                if time
            ),
            ("Test set", test_paths or _describe_split(split)),
            ("Held out", ", ".join(split["hold_out"])),
            ("Features", f"{len(record.columns)} {record.features}"),
            ("Rows", row_counts),
            ("Threshold", f"{record.threshold:.4g}, for {objective} on the {threshold_set} set"),
            ("Test alert rate", test_alert_rate),
            ("Train time", f"{record.timings['total']:.1f} s on {record.device}"),
            *extra_fields,
        ]
    )
    warnings = render_warnings(
        [
            *collect_model_warnings(record.leaks, metrics.detection_rate if metrics else None),
            *collect_file_warnings([*record.training_files, *record.test_files]),
            *record.notes,
        ]
    )
    return [
        render_section(title, summary, *warnings),
        render_label_sources(record),
        render_section("Preprocessing steps", *_render_steps(record.steps)),
        render_section("Audit", *render_warnings(finding.text for finding in record.audit)),
        render_metrics(metrics, "test row") if metrics else Group(),
    ]


def _describe_split(split: dict[str, Any]) -> str:
    if "fold" not in split:
        return SPLIT_DESCRIPTIONS[split["by"]]
    method = "stratified" if split["by"] == "random" else f"by {split['by']}"
    return f"fold {split['fold']} of {split['folds']}, {method}"


def _render_steps(runs: Sequence[StepRun]) -> list[RenderableType]:
    if not runs:
        return []
    input_counts = ", ".join(f"{name} {count:,}" for name, count in runs[0].before.items())
    rows = [("(input)", input_counts, "", "")]
    for run in runs:
        changes = [
            f"{name} {count:,} -> {run.after[name]:,}"
            for name, count in run.before.items()
            if count != run.after[name]
        ]
        rows.append(
            (run.id, "\n".join(changes) or "unchanged", str(run.columns), f"{run.seconds:.1f}")
        )
    return [
        render_table(("Step", "Rows per class", "Columns", "Seconds"), rows, text_column_count=2)
    ]


def _format_settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items() if key != "id")


def _render_stage(stage: Stage) -> RenderableType:
    title = f"Training stage {stage.name}: {format_count(stage.rows, 'row')}, {stage.seconds:.1f} s"
    losses = {"training": stage.loss, "validation": stage.validation_loss}
    curves = {name: list(filter(math.isfinite, loss)) for name, loss in losses.items()}
    return render_section(
        title, render_loss_curves({name: curve for name, curve in curves.items() if curve})
    )


def _render_view_table(view: View) -> RenderableType:
    """Return `view` as a table, or only each row's top values if it has too many columns."""
    if len(view.columns) <= MAX_VIEW_COLUMN_COUNT:
        rows = ((name, *(f"{value:.3g}" for value in values)) for name, values in view.rows.items())
        return render_section(view.title, render_table(("", *view.columns), rows))
    top_values = []
    for name, values in view.rows.items():
        ranked = sorted(zip(values, view.columns, strict=True), reverse=True)
        cells = (f"{column} {value:.3g}" for value, column in ranked[:MAX_VIEW_COLUMN_COUNT])
        top_values.append((name, ", ".join(cells)))
    title = f"{view.title} (top {MAX_VIEW_COLUMN_COUNT} per row; see --json for all)"
    return render_section(title, render_key_values(top_values))
