"""The hosts of `case_logs`, and labeling outside of training."""

import polars as pl

from idskit.analysis.labeling import FlowLabeler
from idskit.contracts.loader import ROW, ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.records.labels import LabelNormalizer

SCANNER, NAMED_SERVER = "198.51.100.77", "203.0.113.90"
INFECTED_HOST, TUNNEL_CLIENT = "10.0.0.2", "10.0.0.3"
SSH_SERVER, FLOOD_VICTIM = "10.0.0.22", "10.0.0.80"


def read_rule_labels(path, rules_path, view="native"):
    """Return `file`, `row` and `label` of every flow in `path`."""
    normalizer, frames = LabelNormalizer(), []
    labeler = FlowLabeler(rules_path, [path], ReadOptions(), normalizer)
    for file in InputCollection([path], ReadOptions()):
        labeler.label_file(file)
        frames += (
            batch.frame.select(file=pl.lit(file.name), row=ROW, label=CLASS_COLUMN)
            for batch in file.read_batches(view, [], normalizer)
        )
    return pl.concat(frames)
