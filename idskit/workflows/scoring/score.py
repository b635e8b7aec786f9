"""The score workflow: analyzers, a model or both, and then one list of incidents."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher, AllowlistUsage
from idskit.alerts.rules.suggestions import add_allow_rules
from idskit.alerts.writer import AlertWriter, open_alert_writer
from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.executor import open_executor
from idskit.workflows.output_files import check_html_path, check_output_path
from idskit.workflows.scoring.analyst_notes import read_analyst_notes
from idskit.workflows.scoring.invocation import build_invocation
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import (
    AllowListSummary,
    ScoreReport,
    count_rows_outside_time_range,
)

if TYPE_CHECKING:
    from idskit.analysis.result import Analysis
    from idskit.analysis.store import PartitionObserver
    from idskit.workflows.exports.exporter import Exporter
    from idskit.workflows.models.loading import LoadedModel


def score_inputs(
    loaded_model: LoadedModel | None,
    request: ScoreRequest,
    *,
    render_html: Callable[[ScoreReport], str] | None = None,
    on_rows: AlertWriter | None = None,
    on_partition: PartitionObserver | None = None,
    on_analysis: Callable[[Analysis], None] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ScoreReport:
    """Score `request.paths`, write the output files atomically, and return the report.

    `render_html` renders the report for `request.html_path`. `on_rows` receives the same rows as
    `request.output_path`. If analyzers run, `on_partition` receives each partition of their store,
    and `on_analysis` their result while the store is open.
    """
    start_time = time.perf_counter()
    request.validate_mode(has_model=bool(loaded_model))
    analyst_notes = read_analyst_notes(request.notes_path) if request.notes_path else None
    allowlist = None
    if request.allowlist_path:
        allowlist = AllowlistMatcher(request.allowlist_path, request.options.timezone)
    if request.output_path or request.html_path or request.export_paths:
        inputs = InputCollection([*request.paths, *request.baseline_paths], request.options)
        model_paths = loaded_model.storage_paths if loaded_model else ()
        _check_output_paths(request, [*inputs.get_paths(), *model_paths])

    # Analyzers, domain rules and exported indicators each need a pass besides the model's.
    has_several_passes = bool(loaded_model) and any(
        (
            *(request.analyzers, request.indicator_paths, request.export_paths),
            allowlist and allowlist.domain_rules,
        )
    )
    with (
        make_pipes_replayable(request.paths, has_several_passes) as paths,
        ExitStack() as file_stack,
    ):
        request = replace(request, paths=paths)
        html_file = request.html_path and file_stack.enter_context(
            open_atomic_file(request.html_path)
        )
        exporter = None
        if request.export_paths:
            from idskit.workflows.exports.exporter import Exporter

            exporter = Exporter(request, file_stack, progress)
        with ExitStack() as stack:
            writers = [on_rows] if on_rows else []
            if request.output_path:
                writers.append(stack.enter_context(open_alert_writer(request.output_path)))

            def write_rows(rows: pl.DataFrame) -> None:
                for writer in writers:
                    writer(rows)

            fields = _detect_incidents(
                loaded_model,
                request,
                allowlist,
                write_rows if writers else None,
                on_partition,
                on_analysis,
                exporter,
                progress,
            )
            report = _build_report(request, allowlist, fields, analyst_notes, start_time)
            report.notes.extend(exporter.write_files(report) if exporter else ())
        if html_file and render_html:
            html_file.write(render_html(report).encode())
    return report


def _detect_incidents(
    loaded_model: LoadedModel | None,
    request: ScoreRequest,
    allowlist: AllowlistMatcher | None,
    write_rows: AlertWriter | None,
    on_partition: PartitionObserver | None,
    on_analysis: Callable[[Analysis], None] | None,
    exporter: Exporter | None,
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Return the report's fields. Each kind of detection imports its libraries only if it runs."""
    with ExitStack() as stack:
        executor = stack.enter_context(open_executor(request.cluster_address))
        run = None
        if request.needs_analysis(bool(loaded_model)):
            from idskit.workflows.scoring.analyze import open_analysis_run

            run = stack.enter_context(
                open_analysis_run(
                    request, allowlist, executor, progress, bool(loaded_model), on_partition
                )
            )
            if on_analysis:
                on_analysis(run.analysis)
            if exporter:
                exporter.add_analysis(run.analysis)
            if not loaded_model:
                return run.build_report_fields(write_rows)

        from idskit.workflows.scoring.model_pass import run_model

        assert loaded_model
        fields = run_model(
            loaded_model,
            request,
            allowlist=allowlist,
            executor=executor,
            write_rows=write_rows,
            analysis=run.analysis if run else None,
            exporter=exporter,
            progress=progress,
        )
        verdict_names = loaded_model.detector.manifest.verdicts
        return run.merge_model_fields(fields, verdict_names, write_rows) if run else fields


def _check_output_paths(request: ScoreRequest, input_paths: list[str | Path]) -> None:
    outputs = [
        *(("--out", request.output_path), ("--html", request.html_path)),
        *(("--export", path) for path in request.export_paths),
    ]
    options_by_path: dict[Path, str] = {}
    for option, path in ((option, path) for option, path in outputs if path):
        if other := options_by_path.get(path.resolve()):
            raise SettingError(f"{other} and {option} are the same file. Specify different paths.")
        options_by_path[path.resolve()] = option
        check_path = check_html_path if option == "--html" else check_output_path
        check_path(
            path,
            [
                *input_paths,
                *request.indicator_paths,
                *filter(None, [request.allowlist_path, request.notes_path]),
            ],
        )


def _build_report(
    request: ScoreRequest,
    allowlist: AllowlistMatcher | None,
    fields: dict[str, Any],
    analyst_notes: str | None,
    start_time: float,
) -> ScoreReport:
    usage: AllowlistUsage = fields.pop("allowlist_usage")
    suppressed_counts = usage.counts
    fields["notes"] += allowlist.describe_inapplicable_rules(usage) if allowlist else []
    fields["incidents"] = add_allow_rules(fields["incidents"], fields.pop("domains_by_id", {}))
    host_counter = fields.pop("host_counter")
    counts_by_rule = dict(sorted(suppressed_counts.items(), key=lambda item: (-item[1], item[0])))
    scored_count = sum(stats.rows for stats in fields["files"])
    skipped_count = sum(stats.skipped for stats in fields["files"] if not stats.is_record_file)
    return ScoreReport(
        **fields,
        idskit=_get_idskit_version(),
        command=request.command,
        invocation=build_invocation(request, fields.get("model")),
        title=request.title,
        analyst_notes=analyst_notes,
        since=request.time_range.since,
        until=request.time_range.until,
        rows_read=scored_count + skipped_count,
        rows_scored=scored_count,
        rows_skipped=skipped_count,
        rows_outside_period=count_rows_outside_time_range(fields["files"]),
        sources=host_counter.list_top_hosts("src"),
        targets=host_counter.list_top_hosts("dst"),
        suppressed=suppressed_counts.total(),
        allow=AllowListSummary(allowlist.path, allowlist.sha256, counts_by_rule)
        if allowlist
        else None,
        out=str(request.output_path) if request.output_path else None,
        html=str(request.html_path) if request.html_path else None,
        exports=list(map(str, request.export_paths)),
        seconds=time.perf_counter() - start_time,
    )


@cache
def _get_idskit_version() -> str:
    return version("idskit")
