"""The `idskit score` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from idskit.cli.evidence_options import (
    AllowOption,
    AnalyzerSettingsOption,
    AnalyzersOption,
    BaselineOption,
    IndicatorsOption,
    InternalOption,
    SinceOption,
    UntilOption,
    load_optional_model,
)
from idskit.cli.options import (
    BenignOption,
    ClusterOption,
    DateOrderOption,
    FalseAlarmsOption,
    FilesArgument,
    FormatOption,
    HtmlOption,
    JsonOption,
    LabelOption,
    OptionalModelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result

EXIT_ALERTS = 4


@convert_argument_errors()
def score_files(
    context: typer.Context,
    files: FilesArgument,
    model_ref: OptionalModelOption = None,
    analyzers: AnalyzersOption = None,
    internal_networks: InternalOption = None,
    baseline_paths: BaselineOption = None,
    indicator_paths: IndicatorsOption = None,
    settings: AnalyzerSettingsOption = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="Write the alerts to a .csv, .jsonl or .parquet file."
        ),
    ] = None,
    include_all_flows: Annotated[
        bool, typer.Option("--all", help="Write every flow to --out.")
    ] = False,
    html_path: HtmlOption = None,
    title: Annotated[
        str | None, typer.Option("--title", metavar="TEXT", help="The title of the report.")
    ] = None,
    notes_path: Annotated[
        Path | None,
        typer.Option(
            "--notes", metavar="FILE", help="A text file with your own notes, for the report."
        ),
    ] = None,
    export_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--export",
            metavar="FILE",
            help="Write the incidents to a .eve.json, .ecs.jsonl, .stix.json, .iocs.csv or .rules "
            "file. May be repeated.",
        ),
    ] = None,
    fail_on_alert: Annotated[
        bool,
        typer.Option(
            "--fail-on-alert",
            help=f"Exit with {EXIT_ALERTS} if there is a lead, or a model alerts.",
        ),
    ] = False,
    false_alarms: FalseAlarmsOption = None,
    allowlist_path: AllowOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    cluster_address: ClusterOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find attacks in logs and captures, and rank them as incidents. No model is needed.

    With --model, score each flow instead. Exits with 3 if a file is incompatible with the model.

    Example: idskit score logs/ --out alerts.csv --html report.html
    """
    if include_all_flows and not output_path:
        raise typer.BadParameter("it requires --out FILE.", param_hint="--all")

    from idskit.flows.inputs.time_range import TimeRange
    from idskit.report.html import render_score_html
    from idskit.report.progress import show_progress_bar
    from idskit.report.scoring import render_score_report
    from idskit.workflows.scoring.request import ScoreRequest
    from idskit.workflows.scoring.score import score_inputs

    request = ScoreRequest(
        files,
        output_path=output_path,
        include_all_flows=include_all_flows,
        html_path=html_path,
        title=title,
        notes_path=notes_path,
        export_paths=export_paths or (),
        false_alarms=false_alarms,
        allowlist_path=allowlist_path,
        time_range=TimeRange.from_bounds(since, until, timezone),
        options=build_read_options(format, label, benign, timezone, date_order),
        cluster_address=cluster_address,
        analyzers=analyzers or (),
        internal_networks=internal_networks or (),
        baseline_paths=baseline_paths or (),
        indicator_paths=indicator_paths or (),
        settings=settings or (),
        command=shlex.join(["idskit", *context.obj]),
    )
    with show_progress_bar() as progress:
        loaded_model = load_optional_model(model_ref)
        report = score_inputs(
            loaded_model, request, render_html=render_score_html, progress=progress
        )
    print_result(report, lambda: render_score_report(report), as_json)
    if fail_on_alert and (report.alerts or report.leads):
        raise typer.Exit(EXIT_ALERTS)
