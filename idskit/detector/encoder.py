"""Encoding a DataFrame of flows as a matrix of finite float32 values."""

import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import polars as pl

from idskit.contracts.rows import MAX_MATRIX_VALUE, Feature, Matrix
from idskit.detector.manifest import ImputationRule, Vocabulary
from idskit.utils.factorize import map_distinct_values

FeatureValue = str | float | None
CategoryKey = FeatureValue | Decimal

_DECIMAL = re.compile(r"[-+]?\d{1,40}([.,]\d{0,40})?(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,32}", re.ASCII | re.IGNORECASE)
_BOOLEANS = {"false": 0, "true": 1}


def canonicalize_category(value: FeatureValue, kind: str) -> FeatureValue:
    """Return `value` in canonical form, so that re-exported copies of a file encode identically.

    Strings are NFKC-normalized, and lowercased unless `kind` is "cased category". Non-finite
    numbers become None.
    """
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value)
        return text if kind == "cased category" else text.lower()
    return value if value is not None and math.isfinite(value) else None


def get_category_key(value: FeatureValue) -> CategoryKey:
    """Return the key that all spellings of a canonical `value` share, such as 0, 0.0 and 0x00.

    Otherwise the program that wrote each class's rows would be a feature.
    """
    if not isinstance(value, str):
        return value
    if _DECIMAL.fullmatch(value):
        return Decimal(value.replace(",", "."))
    return int(value, 16) if _HEXADECIMAL.fullmatch(value) else _BOOLEANS.get(value, value)


class FeatureEncoder:
    """Imputes numeric columns and converts categorical columns to integer codes."""

    def __init__(
        self, kinds: Mapping[str, str], rules: Mapping[str, ImputationRule | Vocabulary]
    ) -> None:
        self.column_kinds, self.rules = kinds, rules
        self.features = tuple(
            Feature(name, "category", len(rule.values))
            if isinstance(rule, Vocabulary)
            else Feature(name)
            for name, rule in rules.items()
        )
        self._codes_by_column = {
            name: build_category_codes(rule)
            for name, rule in rules.items()
            if isinstance(rule, Vocabulary)
        }

    def __call__(self, frame: pl.DataFrame) -> Matrix:
        """Return `frame` as a column-major matrix with one column per rule."""
        columns = np.empty((len(self.rules), len(frame)), np.float32)
        series_by_name = frame.to_dict()
        with np.errstate(over="ignore"):
            for column, (name, rule) in zip(columns, self.rules.items(), strict=True):
                series = series_by_name[name]
                if isinstance(rule, Vocabulary):
                    column[:] = self._encode_categories(series)
                else:
                    column[:] = series.to_numpy()
                    if series.has_nulls():
                        column[series.is_null().to_numpy()] = rule.empty
        minimums, maximums = columns.min(axis=1, initial=0), columns.max(axis=1, initial=0)
        is_in_range = (minimums >= -MAX_MATRIX_VALUE) & (maximums <= MAX_MATRIX_VALUE)
        for column_index in np.flatnonzero(~is_in_range):
            name = self.features[column_index].name
            rule = self.rules[name]
            assert isinstance(rule, ImputationRule)
            columns[column_index] = _replace_non_finite(series_by_name[name], rule)
        # The detector converts to row-major order one batch at a time, which fits the CPU cache.
        return columns.T

    def _encode_categories(self, series: pl.Series) -> np.ndarray:
        codes, kind = self._codes_by_column[series.name], self.column_kinds[series.name]
        unseen_code = max(codes.values(), default=-1) + 1

        def encode_value(value: FeatureValue) -> int:
            if (value := canonicalize_category(value, kind)) in codes:
                return codes[value]
            return codes.get(get_category_key(value), unseen_code)

        return map_distinct_values(series, encode_value, pl.Float32).to_numpy()


def build_category_codes(vocabulary: Vocabulary) -> dict[CategoryKey, int]:
    """Return the codes by value and by key. In a stored vocabulary, values may share a key."""
    codes: dict[CategoryKey, int] = {value: code for code, value in enumerate(vocabulary.values)}
    for code, value in enumerate(vocabulary.values):
        codes.setdefault(get_category_key(value), code)
    return codes


def _replace_non_finite(series: pl.Series, rule: ImputationRule) -> np.ndarray:
    values = series.cast(pl.Float64).fill_null(rule.empty).to_numpy()
    imputed: np.ndarray = np.nan_to_num(values, nan=rule.nan, posinf=rule.above, neginf=rule.below)
    return imputed.clip(-MAX_MATRIX_VALUE, MAX_MATRIX_VALUE)
