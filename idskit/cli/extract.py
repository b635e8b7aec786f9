"""The `idskit extract` command."""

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
    DateOrderOption,
    FalseAlarmsOption,
    FilesArgument,
    FormatOption,
    JsonOption,
    LabelOption,
    OptionalModelOption,
    TimezoneOption,
    build_read_options,
    convert_argument_errors,
)
from idskit.cli.output import print_result


@convert_argument_errors()
def extract_files(
    files: FilesArgument,
    output_path: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="FILE",
            help="Write flows to .csv, .jsonl or .parquet, or packets to .pcap or .pcapng.",
        ),
    ],
    incident_id: Annotated[
        str | None,
        typer.Option("--incident", metavar="ID", help="An incident's id, as score reports it."),
    ] = None,
    host: Annotated[
        str | None, typer.Option("--host", metavar="ADDRESS", help="An IPv4 or IPv6 address.")
    ] = None,
    model_ref: OptionalModelOption = None,
    analyzers: AnalyzersOption = None,
    internal_networks: InternalOption = None,
    baseline_paths: BaselineOption = None,
    indicator_paths: IndicatorsOption = None,
    settings: AnalyzerSettingsOption = None,
    false_alarms: FalseAlarmsOption = None,
    allowlist_path: AllowOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the flows or the packets of one incident or host to a file.

    For an incident, repeat the files and options that score had.

    Example: idskit extract capture.pcap --incident 3fa2b1c4d5e6 --out incident.pcap
    """
    from idskit.flows.inputs.time_range import TimeRange
    from idskit.report.extraction import render_extraction_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.extraction.extract import extract_traffic
    from idskit.workflows.extraction.request import ExtractRequest
    from idskit.workflows.scoring.request import ScoreRequest

    scoring = ScoreRequest(
        files,
        false_alarms=false_alarms,
        allowlist_path=allowlist_path,
        time_range=TimeRange.from_bounds(since, until, timezone),
        options=build_read_options(format, label, benign, timezone, date_order),
        analyzers=analyzers or (),
        internal_networks=internal_networks or (),
        baseline_paths=baseline_paths or (),
        indicator_paths=indicator_paths or (),
        settings=settings or (),
    )
    request = ExtractRequest(scoring, output_path, incident_id, host)
    with show_progress_bar() as progress:
        report = extract_traffic(load_optional_model(model_ref), request, progress)
    print_result(report, lambda: render_extraction_report(report), as_json)
