"""The `idskit host` command."""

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
def show_host_profile(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="An IPv4 or IPv6 address, in any spelling.")
    ],
    files: FilesArgument,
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
    """Show one address's role, names, services, peers, volumes over time and incidents.

    The incidents are those that score reports for the same files and options.

    Example: idskit host 10.0.0.37 logs/
    """
    from idskit.flows.inputs.time_range import TimeRange
    from idskit.report.host import render_host_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.host import profile_host
    from idskit.workflows.scoring.request import ScoreRequest

    request = ScoreRequest(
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
    with show_progress_bar() as progress:
        report = profile_host(load_optional_model(model_ref), request, address, progress)
    print_result(report, lambda: render_host_report(report), as_json)
