"""Validation of a third-party analyzer's class attributes, for `score` and `plugins check`."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from string import Formatter

from idskit.analysis.store import TABLE_NAMES, open_evidence_store
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.behavior import Behavior
from idskit.contracts.evidence import Evidence
from idskit.contracts.plugin_entry import ContractViolationError, assert_contract

TECHNIQUE_PATTERN = re.compile(r"T\d{4}(\.\d{3})?")


def check_declaration(analyzer_class: type[Analyzer]) -> None:
    """Raise `ContractViolationError` unless every attribute of `analyzer_class` is valid."""
    for name in analyzer_class.model_fields:
        assert_contract(
            name not in Analyzer.__class_vars__,
            f"{name} has a type annotation, which makes it a setting. Remove the annotation.",
        )
    try:
        analyzer_class.validate_declaration()
    except ValueError as error:
        raise ContractViolationError(str(error)) from None
    _check_behavior(analyzer_class.behavior)
    for attribute in ("required_fields", "alternative_tables", "activity_key"):
        _check_strings(attribute, getattr(analyzer_class, attribute))
    if required_fields := analyzer_class.required_fields:
        columns = getattr(_build_empty_evidence(), analyzer_class.table).columns
        _check_choices("required_fields", required_fields, columns)
    _check_choices("alternative_tables", analyzer_class.alternative_tables, TABLE_NAMES)
    _check_keys(
        "threshold_measurements", analyzer_class.threshold_measurements, analyzer_class.model_fields
    )
    assert_contract(analyzer_class.activity_key, "activity_key must name at least one column.")
    span_seconds = analyzer_class.min_span_seconds
    assert_contract(
        isinstance(span_seconds, int | float) and span_seconds >= 0,
        f"min_span_seconds must be a non-negative number, got {span_seconds!r}.",
    )


def list_template_fields(template: str) -> list[str]:
    """Return the names of the values that the format string `template` uses."""
    fields = (field for _, field, _, _ in Formatter().parse(template) if field is not None)
    return [re.split(r"[.\[]", field)[0] for field in fields]


@cache
def _build_empty_evidence() -> Evidence:
    with open_evidence_store() as store:
        store.finalize_tables([], None)
        return next(store.enrich_partitions())


def _check_behavior(behavior: Behavior) -> None:
    for attribute in ("kind", "template", "interpretation"):
        value = getattr(behavior, attribute)
        assert_contract(
            isinstance(value, str), f"behavior.{attribute} must be a string, got {value!r}."
        )
    assert_contract(
        re.fullmatch(r"[a-z0-9]+([ -][a-z0-9]+)*", behavior.kind),
        f"behavior.kind must be lowercase words, such as 'port scan', got {behavior.kind!r}.",
    )
    for attribute in ("techniques", "benign_explanations", "next_steps"):
        _check_strings(f"behavior.{attribute}", getattr(behavior, attribute))
    _check_keys("behavior.technique_names", behavior.technique_names, behavior.techniques)
    for technique in behavior.techniques:
        assert_contract(
            TECHNIQUE_PATTERN.fullmatch(technique),
            f"behavior.techniques must hold ATT&CK ids, such as T1071.004, got {technique!r}.",
        )
    try:
        list_template_fields(behavior.template)
    except ValueError as error:
        raise ContractViolationError(f"behavior.template is malformed: {error}.") from None


def _check_strings(attribute: str, value: object) -> None:
    hint = f" A tuple of one needs a comma: ({value!r},)." if isinstance(value, str) else ""
    assert_contract(
        isinstance(value, tuple | list) and all(isinstance(item, str) for item in value),
        f"{attribute} must be a tuple of strings, got {value!r}.{hint}",
    )


def _check_keys(attribute: str, value: Mapping[str, str], choices: Collection[str]) -> None:
    assert_contract(isinstance(value, Mapping), f"{attribute} must be a dict, got {value!r}.")
    _check_choices(attribute, value, choices)


def _check_choices(attribute: str, values: Collection[str], choices: Collection[str]) -> None:
    expected = f"use: {', '.join(choices)}" if choices else "be empty"
    for value in values:
        assert_contract(value in choices, f"{attribute} has {value!r}, but must {expected}.")
