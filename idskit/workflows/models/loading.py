"""Loading a stored model's detector once, for repeated scoring."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from idskit.alerts.schema import SCORE, VERDICT, add_skipped_rows
from idskit.contracts.loader import ROW, Batch, ReadOptions
from idskit.detector.detector import Detector, compute_threshold
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.records.labels import LabelNormalizer
from idskit.scoring.compatibility import resolve_read_options
from idskit.scoring.pipeline import PROBABILITIES, FeatureReader, score_files
from idskit.workflows.models.repository import ModelRepository, StoredModel
from idskit.workflows.output_files import filter_bundle_paths

VERDICT_SCHEMA = pl.Schema({"verdict": pl.String, "score": pl.Float32})


@dataclass(frozen=True)
class LoadedModel:
    """A stored model with its detector, ready to score."""

    model: StoredModel
    detector: Detector
    storage_paths: list[str | Path]  # bundle and registry files, which no output may overwrite

    def get_threshold(self, false_alarms: float | None) -> float:
        """Return the threshold for the rate `false_alarms`, or the model's threshold if None."""
        manifest = self.detector.manifest
        if false_alarms is None:
            return manifest.threshold
        return compute_threshold(manifest.benign_tail, false_alarms)

    def iter_verdicts(
        self, data: Input, false_alarms: float | None, options: ReadOptions
    ) -> Iterator[pl.DataFrame]:
        """Yield each batch's verdicts and scores as VERDICT_SCHEMA, without building a report."""
        verdict_names = pl.Series(self.detector.manifest.verdicts)
        for batch in self._score_input(data, options, self.get_threshold(false_alarms)):
            frame, skipped_rows = batch.frame, batch.skipped
            predictions = {"verdict": verdict_names[frame[VERDICT]], "score": frame[SCORE]}
            rows = pl.DataFrame({"row": frame[ROW], **predictions})
            yield add_skipped_rows(rows, skipped_rows, "")[VERDICT_SCHEMA.names()]

    def iter_probabilities(
        self, data: Input, options: ReadOptions
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the 1-based numbers of each batch's scored rows, and their class probabilities."""
        for batch in self._score_input(data, options, include_probabilities=True):
            if len(batch.frame):
                yield batch.frame[ROW].to_numpy(), batch.frame[PROBABILITIES].to_numpy()

    def _score_input(
        self,
        data: Input,
        options: ReadOptions,
        threshold: float | None = None,
        include_probabilities: bool = False,
    ) -> Iterator[Batch]:
        schema = self.detector.manifest.inputs
        reader = FeatureReader.from_schema(schema)
        inputs = InputCollection([data], resolve_read_options(schema, options))
        for merged_batch in score_files(
            ((file, reader) for file in inputs),
            self.detector,
            self.model.ref,
            LabelNormalizer(options.benign),
            threshold=threshold,
            include_probabilities=include_probabilities,
        ):
            yield merged_batch.batch


def load_model(ref: str, repository: ModelRepository) -> LoadedModel:
    """Open the model that `ref` identifies, and return it with its detector."""
    model = repository.open_model(ref)
    detector = Detector(model.bundle.manifest, model.bundle.graphs)
    return LoadedModel(model, detector, [*filter_bundle_paths([ref]), repository.path])
