"""Finding an incident by its id, which means detecting the incidents again."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

import polars as pl

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.schema import INCIDENT_ID
from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback
from idskit.workflows.extraction.flows import FLOW_TABLE, FlowExtractor
from idskit.workflows.extraction.request import ExtractRequest

if TYPE_CHECKING:
    from idskit.analysis.result import Analysis
    from idskit.workflows.models.loading import LoadedModel

MAX_LISTED_INCIDENT_COUNT = 5


def find_incident(
    loaded_model: LoadedModel | None,
    request: ExtractRequest,
    extractor: FlowExtractor | None,
    progress: ProgressCallback,
) -> Incident:
    """Return the incident that `score` reports under the requested id.

    `extractor` receives the rows that the incident counts.
    """
    from idskit.workflows.scoring.score import score_inputs

    incident_id = (request.incident_id or "").strip().lower()
    activity_ids: set[str] = set()

    def collect_analyzer_rows(analysis: Analysis) -> None:
        assert extractor
        activity_ids.update(activity.id for activity in analysis.activities)
        file_names = pl.Series("file", analysis.file_names, pl.String)
        for table, rows in analysis.read_incident_rows(incident_id):
            extractor.add_incident_rows(table, rows.with_columns(file_names[rows["file"]]))

    def collect_model_rows(rows: pl.DataFrame) -> None:
        assert extractor
        if incident_id not in activity_ids:
            extractor.add_incident_rows(FLOW_TABLE, rows.filter(pl.col(INCIDENT_ID) == incident_id))

    report = score_inputs(
        loaded_model,
        request.scoring,
        on_rows=collect_model_rows if extractor and loaded_model else None,
        on_analysis=collect_analyzer_rows if extractor else None,
        progress=progress,
    )
    for incident in report.incidents:
        if incident.id == incident_id:
            return incident
    raise SettingError(_describe_unknown_id(incident_id, report.incidents))


def _describe_unknown_id(incident_id: str, incidents: Sequence[Incident]) -> str:
    cause = (
        f"No incident has the id {incident_id}. An id depends on the files and options, so pass "
        "the same ones as to score, such as --model, --internal, --allow or --since."
    )
    if not incidents:
        return f"{cause} With these, there are no incidents."
    by_id = {incident.id: incident for incident in incidents}
    similar_ids = [name for name in by_id if name.startswith(incident_id)]
    similar_ids = similar_ids or get_close_matches(incident_id, by_id, cutoff=0.75)
    listed_ids = (similar_ids or list(by_id))[:MAX_LISTED_INCIDENT_COUNT]
    heading = "With these, the incidents are:"
    if similar_ids:
        heading = "Did you mean:"
    elif len(listed_ids) < len(by_id):
        heading = f"With these, the first of {len(by_id):,} incidents are:"
    return "\n".join([f"{cause} {heading}", *(_format_entry(by_id[name]) for name in listed_ids)])


def _format_entry(incident: Incident) -> str:
    """Return one line without domain names, which a terminal would turn into links."""
    hosts = (
        f" {preposition} {addresses[0] if count == 1 else f'{count:,} hosts'}"
        for preposition, addresses, count in (
            ("from", incident.sources, incident.source_count),
            ("to", incident.targets, incident.target_count),
        )
        if addresses
    )
    return f"  {incident.id}  {incident.severity:6}  {incident.kind}{''.join(hosts)}"
