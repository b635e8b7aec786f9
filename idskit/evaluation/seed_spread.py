"""Estimating the variation of macro-F1 between training seeds."""

import math
import statistics
from collections.abc import Sequence

MIN_SEED_COUNT = 3  # fewer cannot measure a standard deviation
# The standard deviation that is assumed without enough seeds. These are about the largest values
# of the `default` recipe on the datasets of docs/detection.md.
ASSUMED_ERROR_FRACTION = 0.2  # of 1 - macro-F1
MAX_ASSUMED_DEVIATION = 0.02


def estimate_seed_deviation(macro_f1_by_seed: Sequence[float], validation_row_count: int) -> float:
    """Return the standard deviation of `macro_f1_by_seed`, or an assumed one for few seeds."""
    measured = statistics.stdev(macro_f1_by_seed) if macro_f1_by_seed[1:] else 0
    if len(macro_f1_by_seed) >= MIN_SEED_COUNT:
        return measured
    error = 1 - statistics.mean(macro_f1_by_seed)
    # The seed selects the validation rows, which select the threshold.
    sampling_error = math.sqrt(error * (1 - error) / max(1, validation_row_count))
    return max(measured, sampling_error, min(ASSUMED_ERROR_FRACTION * error, MAX_ASSUMED_DEVIATION))
