"""Selection and configuration of analyzers, and their coverage of the evidence."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from idskit.alerts.incidents.descriptions import format_duration
from idskit.analysis.declaration import check_declaration
from idskit.analysis.weights import RankingSettings
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.catalog import BUILT_IN_PACKAGE, get_catalog
from idskit.contracts.errors import SettingError, create_unknown_name_error
from idskit.contracts.plugin_entry import (
    PluginEntry,
    PluginError,
    assert_contract,
    wrap_plugin_errors,
)
from idskit.contracts.settings import apply_override, validate_settings

ALL_ANALYZERS = "all"
INDICATOR_ANALYZER = "indicator-match"  # part of the core, and run whenever there are indicators
RANKING_SECTION = "ranking"
TABLE_TITLES = {"dns": "DNS records", "http": "HTTP records", "transmissions": "packets"}
# Enrichment gives these a value in every row, whatever the exporter wrote.
DERIVED_FIELDS = (
    *("is_src_internal", "is_dst_internal", "channel"),
    *("is_proxied", "is_host_missing", "is_certificate_invalid"),
)


@dataclass(frozen=True)
class AnalyzerCoverage:
    """Whether an analyzer ran. `limited` means that the evidence is too short to rely on it."""

    name: str
    kind: str
    status: Literal["ran", "limited", "skipped", "failed"]
    reason: str  # empty if it ran


@dataclass(frozen=True)
class AnalyzerSelection:
    """The configured analyzers of one run."""

    analyzers: dict[str, Analyzer]
    ranking: RankingSettings
    unusable: list[AnalyzerCoverage]  # third-party analyzers that cannot be created


def configure_analyzers(
    names: Sequence[str], overrides: Sequence[str], has_indicators: bool = False
) -> AnalyzerSelection:
    """Return the analyzers that `names` select, by name or by kind, and the ranking settings.

    `names` are comma-separated lists, and `overrides` have the form `ANALYZER.KEY=VALUE`.
    """
    entries = {entry.name: entry for entry in get_catalog().list_entries("analyzer")}
    sections: dict[str, dict[str, Any]] = {name: {} for name in (*entries, RANKING_SECTION)}
    for override in overrides:
        apply_override(override, sections, "analyzer")
    ranking = validate_settings(RankingSettings, sections[RANKING_SECTION], f"{RANKING_SECTION}.")
    analyzers, unusable = {}, {}
    for name, entry in entries.items():
        try:
            analyzers[name] = _create_analyzer(entry, sections[name])
        except PluginError as error:
            unusable[name] = AnalyzerCoverage(name, "", "failed", str(error))
    kinds = {name: analyzer.behavior.kind for name, analyzer in analyzers.items()}
    selected: set[str] = set()
    for word in filter(None, (word.strip() for value in names for word in value.split(","))):
        if (word := word.lower().replace(" ", "-")) != INDICATOR_ANALYZER:
            selected |= _resolve_name(word, dict.fromkeys(unusable, "") | kinds)
        elif not has_indicators:
            raise SettingError(f"The analyzer {word} needs indicators. Pass --iocs FILE.")
    if not (selected or has_indicators):
        raise SettingError(
            f"No analyzer is selected or installed.{get_catalog().get_failure_hint()}"
        )
    return AnalyzerSelection(
        {name: analyzer for name, analyzer in analyzers.items() if name in selected},
        ranking,
        [coverage for name, coverage in unusable.items() if name in selected],
    )


def _create_analyzer(entry: PluginEntry, settings: dict[str, Any]) -> Analyzer:
    """Raise PluginError if the class is at fault, and SettingError if `settings` are."""
    analyzer_class: type[Analyzer] = entry.load_class()
    with wrap_plugin_errors(f"{entry.package}: the analyzer {entry.name} cannot be created"):
        if entry.package != BUILT_IN_PACKAGE:  # `plugins check` covers these in the test suite
            check_declaration(analyzer_class)
        if not settings:
            for name, field in analyzer_class.model_fields.items():
                assert_contract(
                    not field.is_required(),
                    f"{name} has no default value. Pass --set {entry.name}.{name}=VALUE.",
                )
            # Validation would first build a schema, which takes longer than a small file.
            return analyzer_class.model_construct()
    return validate_settings(analyzer_class, settings, f"{entry.name}.")


def _resolve_name(word: str, kinds: Mapping[str, str]) -> set[str]:
    matches = {
        name
        for name, kind in kinds.items()
        if word in (ALL_ANALYZERS, name.lower().replace(" ", "-"), kind.replace(" ", "-"))
    }
    if not matches and word != ALL_ANALYZERS:
        error = create_unknown_name_error("analyzer", word, kinds)
        raise SettingError(f"{error}{get_catalog().get_failure_hint()}")
    return matches


def assess_coverage(
    name: str, analyzer: Analyzer, fields: Mapping[str, Collection[str]], span_seconds: float
) -> AnalyzerCoverage:
    """Return whether `analyzer` can run, given each table's `fields` that have values."""
    kind = analyzer.behavior.kind
    for tables in filter(None, ((analyzer.table,), analyzer.alternative_tables)):
        if not any("src" in fields[table] for table in tables):
            titles = " or ".join(TABLE_TITLES.get(table, table) for table in tables)
            return AnalyzerCoverage(name, kind, "skipped", f"the evidence has no {titles}")
    present = {*fields[analyzer.table], *DERIVED_FIELDS}
    if missing := [field for field in analyzer.required_fields if field not in present]:
        return AnalyzerCoverage(
            name,
            kind,
            "skipped",
            f"the {TABLE_TITLES.get(analyzer.table, 'flows')} lack the field {', '.join(missing)}",
        )
    if span_seconds < analyzer.min_span_seconds:
        span, needed = map(format_duration, (span_seconds, analyzer.min_span_seconds))
        return AnalyzerCoverage(
            name, kind, "limited", f"the evidence covers {span}, under {needed}"
        )
    return AnalyzerCoverage(name, kind, "ran", "")
