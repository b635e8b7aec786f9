import polars as pl
import pytest

from idskit.alerts.fields import FEATURES_COLUMN, AlertFieldExtractor
from idskit.alerts.incidents.aggregator import IncidentAggregator
from idskit.alerts.incidents.incident import build_incidents
from idskit.alerts.schema import SCORE, VERDICT
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.records.labels import LabelNormalizer


@pytest.mark.parametrize("view", ["native", "common"])
def test_incidents_are_built_from_a_frame_without_detector_or_features(view, synthetic_logs):
    aggregator = IncidentAggregator()
    for file in InputCollection([synthetic_logs[0]], ReadOptions()):
        extractor = AlertFieldExtractor(file, view)
        for batch in extractor.read_batches(file, LabelNormalizer()):
            scan_flows = batch.frame.filter(pl.col(CLASS_COLUMN) == "scan").with_columns(
                pl.lit(1.0, pl.Float32).alias(SCORE), pl.lit(1, pl.Int64).alias(VERDICT)
            )
            alerts = extractor.extract_fields(scan_flows)
            assert FEATURES_COLUMN not in alerts
            aggregator.add_alerts(alerts)
    aggregator.finalize_groups()

    (incident,) = build_incidents(aggregator, ("benign", "probe"))
    assert (incident.kind, incident.why) == ("port scan", [])
    assert incident.verdicts == {"probe": file.read_stats.labels["scan"]}
    assert (incident.example.file, incident.example.verdict) == (str(synthetic_logs[0]), "probe")
    assert incident.example.src in incident.filter
