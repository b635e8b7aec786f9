"""The API function `explain`. Its code is imported when it is called."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

from idskit.alerts.schema import FeatureAttribution
from idskit.api import arguments, dataframes
from idskit.api.arguments import PathArgument, ReadArguments
from idskit.api.display import DisplayedResult
from idskit.api.scoring import ModelReference, load
from idskit.contracts.errors import InputError
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.workflows.scoring.explain import FlowExplanation

MAX_ROW_NUMBER = 2**62


@dataclass(frozen=True)
class ExplainResult(DisplayedResult):
    """The result of `explain`."""

    model: str
    row: int
    verdict: str | None
    score: float | None
    report: "FlowExplanation" = field(repr=False)

    @cached_property
    def attributions(self) -> "DataFrame":
        """Each feature's value and `share` of the score, indexed by feature, the highest first."""
        table = dataframes.convert_dataclasses(self.report.why, FeatureAttribution)
        return table.set_index("feature")

    def __rich__(self) -> "RenderableType":
        from idskit.report.explanation import render_explanation_report

        return render_explanation_report(self.report)


@translate_import_errors()
def explain(
    data: "PathArgument | DataFrame",
    model: ModelReference,
    *,
    row: int,
    false_alarms: float | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> ExplainResult:
    """Return each feature's contribution to the score of `row`, a 1-based position in `data`."""
    from idskit.workflows.scoring.explain import explain_flow

    source, *other_sources = arguments.normalize_inputs(data)
    if other_sources:
        raise InputError("explain takes one file or DataFrame. Pass the one in the alert.")
    report = explain_flow(
        source,
        arguments.validate_integer("row", row, 1, MAX_ROW_NUMBER),
        load(model, home=home)._loaded_model,
        false_alarms=false_alarms,
        options=arguments.build_read_options(reading),
        progress=progress,
    )
    return ExplainResult(report.model, report.row, report.verdict, report.score, report)
