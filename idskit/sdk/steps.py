"""The step contracts and their helpers. Use `graphs` to build a transform's ONNX graph."""

from idskit.contracts.rows import Export, Feature, Matrix, Rows
from idskit.contracts.step import Cleaner, Fill, FittedTransform, Sampler, Transform
from idskit.sdk.features import MOST_LEVELS, columns_of, one_hot
from idskit.sdk.samplers import ImblearnSampler
from idskit.sdk.transformers import SklearnTransform

__all__ = [
    "MOST_LEVELS",
    "Cleaner",
    "Export",
    "Feature",
    "Fill",
    "FittedTransform",
    "ImblearnSampler",
    "Matrix",
    "Rows",
    "Sampler",
    "SklearnTransform",
    "Transform",
    "columns_of",
    "one_hot",
]
