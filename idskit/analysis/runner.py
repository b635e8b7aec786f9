"""Running analyzers over the partitions of an evidence store, here or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from idskit.analysis.findings import (
    FINDING_SCHEMA,
    check_template,
    collect_raw_findings,
    describe_unmatched_finding,
    match_findings,
    normalize_findings,
)
from idskit.analysis.local_context import add_local_context
from idskit.analysis.selection import AnalyzerCoverage, assess_coverage
from idskit.analysis.store import EvidenceStore
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.catalog import BUILT_IN_PACKAGE, get_catalog
from idskit.contracts.evidence import Evidence
from idskit.contracts.plugin_entry import PluginError, wrap_plugin_errors
from idskit.contracts.progress import ProgressCallback
from idskit.utils.frames import copy_string_buffers
from idskit.utils.prefetch import prefetch_items

HOST_COLUMNS = ("src", "dst", "is_src_internal", "is_dst_internal")

PROBER_SCHEMA = pl.Schema({"minute": pl.Int64, "src": pl.UInt64})

TaskMapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class PartitionResult:
    """The findings of one partition, or of all."""

    findings: pl.DataFrame
    failures: dict[str, str]  # by third-party analyzer
    probers: (
        pl.DataFrame
    )  # for each `minute`, the least hash of an external `src` with a failed probe

    @property
    def prober_count(self) -> int:
        """The external hosts that probed, one a minute at most, so a spoofed flood adds few."""
        return self.probers.group_by("minute").agg(pl.min("src"))["src"].n_unique()


def run_analyzers(
    store: EvidenceStore,
    analyzers: Mapping[str, Analyzer],
    map_tasks: TaskMapper,
    progress: ProgressCallback,
) -> tuple[PartitionResult, list[AnalyzerCoverage]]:
    """Return the findings of all partitions, with their local context, and which analyzers ran."""
    coverage = [
        assess_coverage(name, analyzer, store.fields, store.summary.span_seconds)
        for name, analyzer in analyzers.items()
    ]
    runnable = {item.name: analyzers[item.name] for item in coverage if item.status != "skipped"}
    by_source = {name: item for name, item in runnable.items() if item.partition_key == "src"}
    results: list[PartitionResult] = []
    partitions = store.enrich_partitions(
        [
            field
            for name, item in runnable.items()
            if name not in by_source
            for field in item.required_fields
        ]
    )
    with closing(prefetch_items(partitions)) as prefetched:  # its thread writes to the store
        for result in map_tasks(partial(analyze_partition, by_source), prefetched):
            results.append(result)
            progress("Analyzing", len(results), store.partition_count)
    for name, analyzer in runnable.items():
        if name not in by_source:
            columns = list_destination_columns(analyzer)
            partitions = store.partition_by_destination(analyzer.table, columns)
            results += map_tasks(partial(analyze_partition, {name: analyzer}), partitions)
    failures = {name: text for result in results for name, text in result.failures.items()}
    findings = pl.concat(result.findings for result in results).filter(
        ~pl.col("analyzer").is_in(list(failures))
    )
    changes: dict[str, dict[str, Any]] = {
        name: {"status": "failed", "reason": text} for name, text in failures.items()
    }
    for name in sorted(findings["analyzer"].unique()):
        if (package := _get_package(name)) != BUILT_IN_PACKAGE:
            is_own = pl.col("analyzer") == name
            own = findings.filter(is_own)
            is_matched = _mark_matched_findings(store, runnable[name].table, own)
            if unmatched_count := (~is_matched).sum():
                findings = pl.concat([findings.filter(~is_own), own.filter(is_matched)])
                example = own.filter(~is_matched).sort(FINDING_SCHEMA.names())
                changes[name] = {
                    "status": "limited" if is_matched.any() else "failed",
                    "reason": f"{package}: the analyzer {name} has findings without traffic, "
                    f"which are left out: {unmatched_count:,} of {len(own):,}. "
                    f"{describe_unmatched_finding(example)}",
                }
    total = PartitionResult(findings, failures, pl.concat(result.probers for result in results))
    return total, [replace(item, **changes.get(item.name, {})) for item in coverage]


def list_destination_columns(analyzer: Analyzer) -> list[str]:
    """Return the columns that `analyzer` receives if its `partition_key` is `dst`."""
    return list(dict.fromkeys([*HOST_COLUMNS, *analyzer.required_fields]))


def _get_package(analyzer_name: str) -> str:
    return get_catalog().get_entry("analyzer", analyzer_name).package


def _mark_matched_findings(store: EvidenceStore, table: str, findings: pl.DataFrame) -> pl.Series:
    """Return whether each finding selects a row of `table`, in any partition."""
    indexed = findings.with_row_index("finding")
    matches = pl.concat(
        match_findings(rows, indexed, "finding")["finding"].unique()
        for rows in store.read_partitions(table)
    )
    return indexed["finding"].is_in(matches.implode())


def analyze_partition(analyzers: Mapping[str, Analyzer], evidence: Evidence) -> PartitionResult:
    """Return the findings of `analyzers`. A third-party analyzer's error stops no other."""
    frames, failures = [FINDING_SCHEMA.to_frame()], {}
    for name, analyzer in analyzers.items():
        if (package := _get_package(name)) == BUILT_IN_PACKAGE:
            frames.append(collect_findings(name, analyzer, evidence))
            continue
        try:
            with wrap_plugin_errors(prefix := f"{package}: the analyzer {name} failed"):
                findings = collect_findings(name, analyzer, evidence)
                check_template(analyzer.behavior.template, findings["measurements"].unique())
            frames.append(findings)
        except PluginError as error:
            failures[name] = str(error)
        except pl.exceptions.PanicException as error:
            failures[name] = f"{prefix}: {error}."
    has_all_columns = all(analyzer.partition_key == "src" for analyzer in analyzers.values())
    findings = pl.concat(frames, rechunk=True)
    findings = copy_string_buffers(add_local_context(findings, evidence, has_all_columns))
    if not has_all_columns:
        return PartitionResult(findings, failures, PROBER_SCHEMA.to_frame())
    probes = evidence.channels.filter("is_failed", "is_dst_internal", ~pl.col("is_src_internal"))
    probers = probes.group_by(minute=pl.col("first_start").dt.epoch("s") // 60).agg(
        pl.col("src").hash().min()
    )
    return PartitionResult(findings, failures, probers)


def collect_findings(name: str, analyzer: Analyzer, evidence: Evidence) -> pl.DataFrame:
    """Return one analyzer's findings in one partition, with `FINDING_SCHEMA`."""
    return normalize_findings(name, analyzer, collect_raw_findings(analyzer, evidence))
