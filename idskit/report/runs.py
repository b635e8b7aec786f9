"""The reports of `train` with several runs, `tune` and `calibrate`."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from idskit.contracts.errors import format_name_list
from idskit.report.card import render_training_report
from idskit.report.inspection import collect_file_warnings
from idskit.report.metrics import PRIMARY_METRIC_TITLES, format_primary_metrics
from idskit.report.terminal import (
    collect_model_warnings,
    format_count,
    format_percent,
    render_key_values,
    render_section,
    render_table,
    render_warnings,
)

if TYPE_CHECKING:
    from idskit.workflows.training.calibrate import CalibrationReport
    from idskit.workflows.training.train import TrainingRun
    from idskit.workflows.training.tune import TuningResult

MAX_DISPLAYED_TRIAL_COUNT = 5


def render_training_runs(
    runs: list[TrainingRun], seed_statistics: dict[str, dict[str, tuple[float, float]]]
) -> RenderableType:
    """Return the full report of a single run, or a summary table of several.

    `seed_statistics` maps each recipe and metric to its mean and standard deviation across seeds.
    """
    if len(runs) == 1:
        return render_training_report(runs[0].model, runs[0].record)
    rows = []
    refs_by_warning: dict[str, list[str]] = {}
    for run in runs:
        record, metrics = run.record, run.record.metrics
        values = format_primary_metrics(metrics) if metrics else ["-"] * len(PRIMARY_METRIC_TITLES)
        rows.append((run.model, record.recipe, ", ".join(map(str, _get_repetition(run))), *values))
        for warning in (
            *collect_model_warnings(record.leaks, metrics.detection_rate if metrics else None),
            *collect_file_warnings(record.test_files),
            *record.notes,
        ):
            refs_by_warning.setdefault(warning, []).append(run.model)
    first_record, has_folds = runs[0].record, "fold" in runs[0].record.settings["split"]
    warnings = collect_file_warnings(first_record.training_files)
    warnings += [
        warning if len(refs) >= len(runs) else f"{format_name_list(refs)}: {warning}"
        for warning, refs in refs_by_warning.items()
    ]
    test_sets = {(_get_repetition(run), run.record.test_fingerprint) for run in runs}
    if len(test_sets) > len(set(map(_get_repetition, runs))):
        warnings.append(
            "These recipes have different test sets. Compare them with idskit compare --on FILE."
        )
    statistic_rows = (
        (recipe, name, f"{mean:.4f}", f"{deviation:.4f}")
        for recipe, statistics in seed_statistics.items()
        for name, (mean, deviation) in statistics.items()
    )
    statistic_tables = (
        [render_table(("Recipe", "Metric", "Mean", "Standard deviation"), statistic_rows, 2)]
        if seed_statistics
        else []
    )
    return Group(
        render_section(
            "Registered models",
            render_table(
                ("Model", "Recipe", "Seed, fold" if has_folds else "Seed", *PRIMARY_METRIC_TITLES),
                rows,
                2,
            ),
            *render_warnings(warnings),
        ),
        render_section(f"Metrics across {'folds' if has_folds else 'seeds'}", *statistic_tables),
        render_section(
            f"Audit of {runs[0].model}",
            *render_warnings(finding.text for finding in first_record.audit),
        ),
    )


def _get_repetition(run: TrainingRun) -> tuple[int, ...]:
    """Return the seed of `run`, followed by its fold if it has one."""
    fold = run.record.settings["split"].get("fold")
    return (run.record.seed, fold) if fold else (run.record.seed,)


def render_tuning_report(tuning: TuningResult) -> RenderableType:
    """Return the best trials, then the training report of the registered model."""
    rows = (
        (
            trial.number,
            ", ".join(
                f"{name}={value:.3g}" if type(value) is float else f"{name}={value}"
                for name, value in trial.settings.items()
            )
            or "(recipe defaults)",
            "failed" if trial.macro_f1 is None else f"{trial.macro_f1:.4f}",
        )
        for trial in tuning.trials[:MAX_DISPLAYED_TRIAL_COUNT]
    )
    resumed_note = (
        f", {tuning.resumed_trial_count} resumed from earlier runs"
        if tuning.resumed_trial_count
        else ""
    )
    title = f"Best of {format_count(len(tuning.trials), 'trial')}{resumed_note}"
    return Group(
        render_section(title, render_table(("Trial", "Settings", "Validation macro-F1"), rows, 2)),
        render_training_report(tuning.best_run.model, tuning.best_run.record),
    )


def render_calibration_report(report: CalibrationReport) -> RenderableType:
    """Return the threshold and alert rate before and after calibration, with warnings."""
    old_rate = format_percent(report.alert_rate_before)
    max_new_rate = format_percent(report.false_alarms)
    summary = render_key_values(
        [
            ("Base model", report.based_on),
            ("Baseline flows", f"{report.rows:,}"),
            ("Old threshold", f"{report.threshold_before:.6g}, alert rate {old_rate}"),
            ("New threshold", f"{report.threshold:.6g}, alert rate at most {max_new_rate}"),
        ]
    )
    warnings = [*collect_file_warnings(report.files, excludes_unlabeled=False), *report.notes]
    if report.threshold > report.threshold_before:
        warnings.append(
            "A higher threshold also lowers the detection rate. Score a labeled file to measure it."
        )
    return render_section(f"Registered {report.model}", summary, *render_warnings(warnings))
