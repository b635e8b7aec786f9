"""A model's part of the score workflow: compatibility check > detector > verdicts > incidents."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from idskit.alerts.allowlist import AllowlistMatcher
from idskit.alerts.incidents.incident import build_incidents
from idskit.alerts.writer import AlertWriter
from idskit.analysis.spool import SpillDirectory
from idskit.contracts.errors import format_name_list
from idskit.contracts.progress import ProgressCallback
from idskit.evaluation.accumulator import MetricsAccumulator
from idskit.evaluation.intervals import compute_wilson_interval
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.scoring.attribution import compute_attributions
from idskit.scoring.compatibility import resolve_read_options
from idskit.scoring.drift import MIN_HEAVY_DRIFT_SHARE
from idskit.scoring.score_histogram import build_score_bins
from idskit.utils.prefetch import overlapped
from idskit.workflows.executor import Executor
from idskit.workflows.models.loading import LoadedModel
from idskit.workflows.scoring.alert_collector import AlertCollector
from idskit.workflows.scoring.distributed import score_partitions
from idskit.workflows.scoring.job import ScoringJob, ScoringTotals
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import FalseAlarmEstimate, check_rows_scored

if TYPE_CHECKING:
    from idskit.analysis.result import Analysis
    from idskit.workflows.exports.exporter import Exporter


def run_model(
    loaded_model: LoadedModel,
    request: ScoreRequest,
    *,
    allowlist: AllowlistMatcher | None,
    executor: Executor,
    write_rows: AlertWriter | None,
    analysis: Analysis | None,
    exporter: Exporter | None,
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Score the inputs, and return fields of `ScoreReport`, `allowlist_usage` and `host_counter`.

    `analysis` claims the alerts in its activities. Only the others are grouped.
    """
    detector = loaded_model.detector
    manifest, threshold = detector.manifest, loaded_model.get_threshold(request.false_alarms)
    flow_names = None
    if allowlist and allowlist.domain_rules:
        from idskit.analysis.flow_names import read_flow_names

        flow_names = read_flow_names(
            request.paths, request.options, allowlist.match_names, progress
        )
    job = ScoringJob(
        loaded_model.model.ref,
        detector,
        resolve_read_options(manifest.inputs, request.options),
        threshold,
        request.time_range,
        allowlist,
        emit_rows=bool(write_rows),
        include_all_flows=request.include_all_flows,
        flow_names=flow_names,
    )
    inputs = InputCollection(request.paths, job.options, progress)

    def score_all_files() -> tuple[ScoringTotals, AlertCollector]:
        if analysis:
            analysis.discard_claims()
        totals = ScoringTotals(MetricsAccumulator(manifest))
        keeps_alerts = bool(exporter and exporter.needs_alerts)
        collector = AlertCollector(job, analysis, write_rows, directory, keeps_alerts)
        batch_results = (
            score_partitions(job, inputs, totals, executor)
            if request.cluster_address
            else job.score_files(inputs, totals)
        )
        for _ in overlapped(collector.add_batch, batch_results):
            pass
        return totals, collector

    with SpillDirectory() as directory:
        totals, collector = inputs.read_distinct_flows(score_all_files)
        check_rows_scored(totals.read_stats)
        progress("Grouping the alerts")
        allowlist_usage = collector.finalize_groups(totals)
        aggregator = collector.aggregator
        incidents = build_incidents(
            aggregator, manifest.verdicts, partial(compute_attributions, detector)
        )
        if exporter and exporter.needs_alerts:
            exporter.add_model_alerts(collector.grouped_alerts, aggregator.groups, incidents)

    test_metrics = get_test_metrics(loaded_model, threshold)
    notes = manifest.get_low_recall_warnings(threshold)
    if request.false_alarms is not None:
        notes += manifest.benign_tail.get_sample_size_warnings(request.false_alarms)
    notes += get_duplicate_file_warnings(loaded_model, totals.read_stats) + inputs.get_notes()
    scored_count = sum(stats.rows for stats in totals.read_stats)
    drift = totals.drift.compute_findings(manifest)
    has_heavy_drift = any(finding.share >= MIN_HEAVY_DRIFT_SHARE for finding in drift)
    return {
        "model": loaded_model.model.ref,
        "model_sha256": loaded_model.model.sha256,
        "leaks": manifest.leaks,
        "threshold": threshold,
        "test_detection_rate": test_metrics.get("detection_rate"),
        "test_false_alarm_rate": test_metrics.get("false_alarm_rate"),
        "alerts": collector.alert_count,
        "allowlist_usage": allowlist_usage,
        "false_alarms": None
        if has_heavy_drift
        else estimate_false_alarms(loaded_model, threshold, scored_count),
        "incidents": incidents,
        "host_counter": aggregator.host_counter,
        "timeline": totals.timeline.list_buckets(),
        "scores": build_score_bins(totals.score_histogram),
        "drift": drift,
        "has_heavy_drift": has_heavy_drift,
        "files": totals.read_stats,
        "passed_over": inputs.ignored_files,
        "notes": notes,
        "metrics": totals.metrics_accumulator.compute_metrics(),
    }


def get_test_metrics(loaded_model: LoadedModel, threshold: float) -> dict[str, Any]:
    """Return the model's stored test metrics, or {} if `threshold` is not the model's own."""
    is_model_threshold = threshold == loaded_model.detector.manifest.threshold
    return (loaded_model.model.bundle.record["metrics"] or {}) if is_model_threshold else {}


def estimate_false_alarms(
    loaded_model: LoadedModel, threshold: float, row_count: int
) -> FalseAlarmEstimate:
    """Return the false alarms expected among `row_count` benign flows at `threshold`.

    Test rows are preferred where their metrics apply, since they did not influence the threshold.
    """
    manifest, record = loaded_model.detector.manifest, loaded_model.model.bundle.record
    test_metrics, tail = get_test_metrics(loaded_model, threshold), manifest.benign_tail
    if test_metrics.get("false_alarm_rate") is not None:
        basis, rate = "test", test_metrics["false_alarm_rate"]
        max_rate = test_metrics["intervals"]["false_alarm_rate"][1]
    elif threshold == manifest.threshold and not test_metrics and record["test_alert_rate"]:
        basis, rate = "test", record["test_alert_rate"]  # unlabeled rows, assumed benign
        max_rate = compute_wilson_interval(rate, record["rows"]["test"])[1]
    else:
        ranked_scores = zip(tail.ranks, tail.scores, strict=True)
        rate = (
            next((rank for rank, score in ranked_scores if score <= threshold), tail.rows)
            / tail.rows
        )
        basis = "calibration" if record.get("calibration_files") else "validation"
        max_rate = compute_wilson_interval(rate, tail.rows)[1]
    return FalseAlarmEstimate(rate, rate * row_count, max_rate * row_count, basis)


def get_duplicate_file_warnings(
    loaded_model: LoadedModel, files: Sequence[FileReadStats]
) -> list[str]:
    """Return warnings for files that are in the training data or repeated in `files`."""
    record, files = loaded_model.model.bundle.record, [file for file in files if not file.is_empty]
    training_files = (*record["training_files"], *record.get("calibration_files", ()))
    training_hashes = {file["head_sha256"] for file in training_files}
    trained_on_paths = [file.path for file in files if file.head_sha256 in training_hashes]
    first_paths = {(file.head_sha256, file.rows): file.path for file in reversed(files)}
    path_pairs = (
        (file.path, first_paths[file.head_sha256, file.rows]) for file in files if file.rows
    )
    duplicates = [
        f"{path} duplicates {original}" for path, original in path_pairs if path != original
    ]
    warnings = []
    if trained_on_paths:
        warnings.append(
            f"The training data includes {format_name_list(trained_on_paths, 3)}, "
            "so metrics on that data are inflated."
        )
    if duplicates:
        warnings.append(f"Some flows are counted twice: {format_name_list(duplicates, 3)}.")
    return warnings
