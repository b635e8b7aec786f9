"""The architecture contract. The helper base classes are in `estimators` and `networks`."""

from idskit.contracts.architecture import (
    Architecture,
    Device,
    FittedModel,
    Job,
    Novelty,
    Stage,
    View,
)
from idskit.contracts.rows import Export, Feature, Matrix, Rows

__all__ = [
    "Architecture",
    "Device",
    "Export",
    "Feature",
    "FittedModel",
    "Job",
    "Matrix",
    "Novelty",
    "Rows",
    "Stage",
    "View",
]
