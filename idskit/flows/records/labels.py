"""Normalization of label variants to class names."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import polars as pl

from idskit.contracts.columns import fold
from idskit.contracts.errors import InputError
from idskit.contracts.loader import ATTACK, BENIGN, Loader
from idskit.flows import limits
from idskit.flows.parsing.converter import normalize_category
from idskit.flows.parsing.null_tokens import LABEL_NULL_TOKENS
from idskit.utils.factorize import factorize_hashes

BENIGN_TOKENS = {BENIGN, "normal", "benigntraffic", "normaltraffic", "legitimate"}
ATTACK_TOKENS = {ATTACK, "malicious", "anomaly", "anomalous", "abnormal"}
TRUE_TOKENS, FALSE_TOKENS = {"1", "true"}, {"0", "false"}
RESERVED_CLASS_NAME = "skipped"  # a verdict, so it cannot be a class name
_PADDED_INTEGER = re.compile(r"([-+]?\d+)([.,]0*)?")


@lru_cache(maxsize=4 * limits.LABELS)
def get_label_key(label: str) -> str:
    """Return the comparison key that all variants of `label` share."""
    integer_match = _PADDED_INTEGER.fullmatch(label.strip())
    return integer_match[1] if integer_match else fold(label) or label.strip(" -")


class LabelNormalizer:
    """Maps labels to class names across one run, so that `DDoS` and `ddos` are one class."""

    def __init__(
        self, benign_labels: Iterable[str] = (), known_classes: Iterable[str] = ()
    ) -> None:
        benign_keys = {get_label_key(value) for value in benign_labels}
        # A non-numeric benign label must not turn the 0 of a boolean column into an attack.
        is_false_benign = not any(key.isdigit() or key in TRUE_TOKENS for key in benign_keys)
        self._benign_keys = (
            BENIGN_TOKENS | benign_keys | (FALSE_TOKENS if is_false_benign else set())
        )
        # If another integer means benign, 0 and 1 are class names, not booleans.
        has_boolean_labels = not any(
            key.isdigit() for key in benign_keys - TRUE_TOKENS - FALSE_TOKENS
        )
        self._attack_keys = ATTACK_TOKENS | (
            TRUE_TOKENS | FALSE_TOKENS if has_boolean_labels else set()
        )
        self._class_names_by_key = {get_label_key(name): name for name in known_classes}

    def normalize_labels(self, labels: pl.DataFrame, loader: Loader) -> tuple[pl.Series, pl.Series]:
        """Return each row's class and attack type from its raw `labels`, or null if unlabeled."""
        first_indices, compute_codes = factorize_hashes(labels.hash_rows())
        distinct_rows, codes = labels[first_indices].rows(), compute_codes()

        def expand_to_rows(names: list[str | None]) -> pl.Series:
            return pl.Series(names, dtype=pl.String)[codes]

        names = [self._resolve_row_class(row, loader) for row in distinct_rows]
        classes = expand_to_rows(names)
        if not loader.groups_kinds:
            return classes, classes
        pairs = zip(names, distinct_rows, strict=True)
        return classes, expand_to_rows(
            [
                name if name in (None, BENIGN, ATTACK) else normalize_category(row[0])
                for name, row in pairs
            ]
        )

    def _resolve_row_class(self, labels: Sequence[object], loader: Loader) -> str | None:
        """Return a row's class, or None if it is unlabeled.

        The first non-null label decides between benign and attack. Later ones may name the attack.
        """
        non_null_labels = list(filter(None, map(normalize_category, labels)))
        class_name, *attack_types = [
            self._classify_label(label, loader.classify) for label in non_null_labels or [""]
        ]
        if class_name == ATTACK:
            class_name = next(
                (attack_type for attack_type in attack_types if attack_type not in (None, BENIGN)),
                ATTACK,
            )
        return None if class_name is None else self.normalize_class_name(class_name, loader)

    def normalize_class_name(self, class_name: str, loader: Loader) -> str:
        """Return the variant of `class_name` that this run uses, and register it if it is new."""
        if class_name in (BENIGN, ATTACK):
            return class_name
        name = (
            f"{class_name} {ATTACK}"
            if get_label_key(class_name) == RESERVED_CLASS_NAME
            else class_name
        )
        key = get_label_key(name)
        synonyms = next(
            (group for group in loader.synonyms if key in map(get_label_key, group)), ()
        )
        known_keys = [
            other for other in map(get_label_key, synonyms) if other in self._class_names_by_key
        ]
        name = self._class_names_by_key.setdefault(known_keys[0] if known_keys else key, name)
        if len(self._class_names_by_key) > limits.LABELS:
            raise InputError(
                f"The labels have over {limits.LABELS:,} classes, which is the limit. "
                "Check that --label names the correct column."
            )
        return name

    def normalize_rule_class(self, label: str, loader: Loader) -> str | None:
        """Return the class of a label that the user wrote, or None for "unlabeled" and the like."""
        class_name = self._classify_label(label, str)
        return None if class_name is None else self.normalize_class_name(class_name, loader)

    def _classify_label(self, label: str, classify: Callable[[str], str | None]) -> str | None:
        key = get_label_key(label)
        if key in self._benign_keys:
            return BENIGN
        if key in LABEL_NULL_TOKENS:
            return None
        if key in self._attack_keys:
            return ATTACK
        return classify(label)
