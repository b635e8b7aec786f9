"""The API function `extract`."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from idskit.api import dataframes
from idskit.api.arguments import DataArgument, PathArgument
from idskit.api.display import DisplayedResult
from idskit.api.scoring import (
    EvidenceOptions,
    ModelReference,
    build_score_request,
    load_optional_model,
)
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.workflows.extraction.extract import extract_traffic
from idskit.workflows.extraction.request import ExtractedSource, ExtractionReport, ExtractRequest

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType


@dataclass(frozen=True)
class ExtractResult(DisplayedResult):
    """The result of `extract`."""

    out: Path
    packets: int | None  # None if flows were extracted
    flows: int | None  # None if packets were extracted
    report: ExtractionReport = field(repr=False)

    @cached_property
    def files(self) -> "DataFrame":
        """One row per file that was searched."""
        return dataframes.convert_dataclasses(self.report.files, ExtractedSource)

    def __rich__(self) -> "RenderableType":
        from idskit.report.extraction import render_extraction_report

        return render_extraction_report(self.report)


@translate_import_errors()
def extract(
    data: DataArgument,
    model: "ModelReference | None" = None,
    *,
    out: PathArgument,
    incident: str | None = None,
    host: str | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[EvidenceOptions],
) -> ExtractResult:
    """Write the flows or packets of `incident` or of `host` to `out`.

    For an incident, `data`, `model` and `options` must be those that `score` had.
    """
    request = ExtractRequest(
        build_score_request(data, options),
        Path(out).expanduser(),
        incident,
        None if host is None else str(host),
    )
    report = extract_traffic(load_optional_model(model, home), request, progress)
    return ExtractResult(request.output_path, report.packets, report.flows, report)
