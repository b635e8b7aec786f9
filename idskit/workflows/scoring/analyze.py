"""The analyzers' part of the score workflow: files > evidence store > findings > incidents."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from idskit.alerts.allowlist import AllowlistMatcher
from idskit.analysis.global_context import add_global_context
from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.networks import parse_networks
from idskit.analysis.ranking import group_findings, rank_findings
from idskit.analysis.result import Analysis
from idskit.analysis.runner import run_analyzers
from idskit.analysis.selection import ALL_ANALYZERS, INDICATOR_ANALYZER, configure_analyzers
from idskit.analysis.store import PartitionObserver, open_evidence_store
from idskit.analysis.suppression import suppress_findings
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.progress import ProgressCallback
from idskit.contracts.text import escape_surrogates
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.workflows.executor import Executor
from idskit.workflows.scoring.analysis_report import build_analysis_report
from idskit.workflows.scoring.analysis_run import AnalysisRun
from idskit.workflows.scoring.baseline import compare_with_baseline
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import check_rows_scored

if TYPE_CHECKING:
    from idskit.analysis.indicators.analyzer import IndicatorAnalyzer


@contextmanager
def open_analysis_run(
    request: ScoreRequest,
    allowlist: AllowlistMatcher | None,
    executor: Executor,
    progress: ProgressCallback,
    has_model: bool,
    on_partition: PartitionObserver | None = None,
) -> Iterator[AnalysisRun]:
    """Analyze `request.paths`, and yield the result while its evidence store exists."""
    names = request.analyzers or ([] if has_model else [ALL_ANALYZERS])
    selection = configure_analyzers(names, request.settings, bool(request.indicator_paths))
    analyzers, ranking = selection.analyzers, selection.ranking
    networks = parse_networks(request.internal_networks)
    indicator_analyzer = _create_indicator_analyzer(request, progress)
    with open_evidence_store(on_partition) as store:
        reader = EvidenceReader(store, request.time_range)
        reader.read_inputs(request.paths, request.options, progress)
        if not any(store.row_counts.values()):
            check_rows_scored(reader.read_stats, filters_records=bool(request.time_range))
        if indicator_analyzer:
            indicator_analyzer.match_dns_answers(store.read_dns_answers())
        summary = store.finalize_tables(networks, allowlist)
        result, coverage = run_analyzers(store, analyzers, executor.map_tasks, progress)
        coverage += selection.unusable
        coverage += [indicator_analyzer.assess_coverage(store)] if indicator_analyzer else []
        if all(item.status in ("skipped", "failed") for item in coverage):
            reasons = (f"{item.name} ({item.reason.removesuffix('.')})" for item in coverage)
            raise InputError(f"No analyzer could run: {format_name_list(reasons)}.")
        progress("Ranking")
        findings = add_global_context(result.findings, store)
        baseline_files: list[FileReadStats] = []
        if len(request.baseline_paths):
            findings, baseline_files = compare_with_baseline(
                findings, request, analyzers, reader, executor, progress
            )
        if indicator_analyzer:
            findings = indicator_analyzer.add_findings(findings, store)
            analyzers = analyzers | {INDICATOR_ANALYZER: indicator_analyzer}
        activities, findings = rank_findings(findings, ranking, result.prober_count)
        suppression = None
        if allowlist and allowlist.has_incident_rules:
            findings, suppression = suppress_findings(findings, activities, store, allowlist)
            activities, findings = group_findings(findings, ranking)
        file_names = [escape_surrogates(stats.path) for stats in reader.read_stats]
        analysis = Analysis(
            store, analyzers, activities, findings, file_names, ranking.model_alerts, suppression
        )
        yield AnalysisRun(
            analysis,
            reader,
            build_analysis_report(summary, coverage, baseline_files, not reader.read_errors),
            request,
            indicator_analyzer.files if indicator_analyzer else [],
        )


def _create_indicator_analyzer(
    request: ScoreRequest, progress: ProgressCallback
) -> IndicatorAnalyzer | None:
    if not request.indicator_paths:
        return None
    from idskit.analysis.indicators.analyzer import IndicatorAnalyzer
    from idskit.analysis.indicators.files import read_indicator_files

    progress("Reading indicators")
    return IndicatorAnalyzer(read_indicator_files(request.indicator_paths))
