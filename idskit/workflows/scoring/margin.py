"""Judging the margin between the two best models against the spread between seeds."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from idskit.contracts.errors import IdskitError
from idskit.evaluation.intervals import Z_SCORE_95
from idskit.evaluation.metrics import Metrics, binarize_metrics, recompute_metrics
from idskit.evaluation.predictions import PairedTestResult
from idskit.evaluation.seed_spread import MIN_SEED_COUNT, estimate_seed_deviation
from idskit.training.record import TrainingRecord
from idskit.workflows.models.repository import ModelRepository

MAX_OPENED_VERSION_COUNT = 20  # of one model and recipe, when looking for other seeds


@dataclass(frozen=True)
class SeedSpreadTest:
    """Finds the versions that differ from a compared model only in their seed."""

    records: Mapping[str, TrainingRecord]  # of the compared models
    metrics: Mapping[str, Metrics]  # likewise, as they are compared
    is_binary: bool
    repository: ModelRepository

    def apply_to_margin(self, result: PairedTestResult) -> PairedTestResult:
        """Return `result`, which is real only if it also exceeds the spread between seeds."""
        means, deviations, seed_counts = [], [], []
        for ref in (result.leader, result.runner_up):
            record = self.records[ref]
            compared = [
                (self.records[other], self.metrics[other]) for other in (*self.metrics, ref)
            ]
            values = _select_seed_results(record, compared)
            means.append(statistics.mean(values))
            if len(values) < MIN_SEED_COUNT:
                values = max(values, _select_seed_results(record, self._read_stored(ref)), key=len)
            deviations.append(estimate_seed_deviation(values, record.rows["validation"]))
            seed_counts.append(len(values))
        spread = Z_SCORE_95 * math.hypot(*deviations)
        return replace(
            result,
            is_real=result.is_real and min(result.margin, means[0] - means[1]) > spread,
            seed_spread=spread,
            is_spread_measured=min(seed_counts) >= MIN_SEED_COUNT,
        )

    def _read_stored(self, ref: str) -> Iterator[tuple[TrainingRecord, Metrics]]:
        """Yield the test results of the newest registered versions with the name of `ref`."""
        name, separator, _ = ref.partition("@")
        if not separator:  # a bundle file
            return
        convert_metrics = binarize_metrics if self.is_binary else recompute_metrics
        versions = self.repository.list_versions(name, recipe=self.records[ref].recipe)
        for version in versions[-MAX_OPENED_VERSION_COUNT:]:
            with suppress(IdskitError):  # a corrupt version that was not requested
                record = self.repository.open_model(version.model).read_record()
                if record.metrics:
                    yield record, convert_metrics(record.metrics)


def _select_seed_results(
    record: TrainingRecord, results: Iterable[tuple[TrainingRecord, Metrics]]
) -> list[float]:
    """Return the last macro-F1 of each seed that has the configuration of `record`."""
    values_by_seed = {
        other.seed: metrics.macro_f1
        for other, metrics in results
        if _get_configuration(other) == _get_configuration(record)
    }
    return list(values_by_seed.values())


def _get_configuration(record: TrainingRecord) -> object:
    """Return everything but the seed that determines a model."""
    return (
        (record.settings, record.task, record.features, record.columns, record.false_alarms),
        [file.sha256 for file in record.training_files],
        [file.sha256 for file in record.calibration_files],
    )
