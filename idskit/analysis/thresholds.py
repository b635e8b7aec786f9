"""The settings in force for an analyzer, each with the measurement that it bounds."""

from collections.abc import Collection

from idskit.alerts.incidents.incident import Threshold
from idskit.contracts.analyzer import Analyzer

BOUND_PREFIXES = ("min_", "max_")


def list_thresholds(
    name: str, analyzer: Analyzer, measurements: Collection[str]
) -> list[Threshold]:
    """Return the numeric settings of the analyzer `name`, for a finding with `measurements`."""
    thresholds = []
    for setting, value in analyzer:
        if isinstance(value, int | float):
            default = setting[4:] if setting.startswith(BOUND_PREFIXES) else ""
            measurement = analyzer.threshold_measurements.get(setting, default)
            thresholds.append(
                Threshold(
                    setting=f"{name}.{setting}",
                    value=value,
                    measurement=measurement if measurement in measurements else None,
                    is_default=value == type(analyzer).model_fields[setting].default,
                )
            )
    return thresholds
