"""The traffic of each incident as selectors, which label rules are written from."""

from collections.abc import Sequence

import polars as pl

from idskit.alerts.incidents.groups import AlertGroup
from idskit.alerts.incidents.traffic import MAX_LISTED_VALUE_COUNT
from idskit.analysis.findings import FINDING_SCHEMA, match_findings
from idskit.analysis.ranking import MIN_BACKGROUND_PROBER_COUNT
from idskit.analysis.result import Analysis
from idskit.contracts.analyzer import SELECTOR_COLUMNS
from idskit.utils.frames import copy_string_buffers

MAX_HOST_COUNT = 1024  # on one side of a model's incident; with more, any host is selected
# A null value selects every flow. `dport` is a port or a range, and `until` is inclusive.
SELECTOR_SCHEMA = pl.Schema(
    {"incident": pl.String()}
    | {name: FINDING_SCHEMA[name] for name in (*SELECTOR_COLUMNS, "since", "until")}
    | {"dport": pl.String(), "is_record": pl.Boolean()}
)


def select_analysis_traffic(analysis: Analysis) -> pl.DataFrame:
    """Return the selectors of the findings. `is_record` marks those of DNS or HTTP records."""
    findings = analysis.findings
    if "name" in findings:  # an indicator's match is narrower than its registrable domain
        findings = findings.with_columns(domain=pl.coalesce("name", "domain"))
    ids = pl.Series([activity.id for activity in analysis.activities], dtype=pl.String)
    selectors = findings.with_columns(
        incident=ids[findings["incident"]], is_record=pl.col("table") != "flows"
    )
    return selectors.select(SELECTOR_SCHEMA.names()).cast(SELECTOR_SCHEMA).unique()


def list_probed_hosts(analysis: Analysis) -> list[str]:
    """Return the internal hosts that get the Internet's background probes, outside any incident."""
    findings, hosts, probers = analysis.findings.filter(table="flows"), set[str](), set[str]()
    for flows in analysis.store.read_partitions("flows"):
        probes = flows.filter("is_failed", "is_dst_internal", ~pl.col("is_src_internal"))
        explained = match_findings(probes, findings, "incident")["index"].implode()
        probes = probes.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(explained))
        hosts.update(probes["dst"].unique())
        probers.update(probes["src"].unique().head(MIN_BACKGROUND_PROBER_COUNT))
    return sorted(hosts) if len(probers) >= MIN_BACKGROUND_PROBER_COUNT else []


def select_model_traffic(
    alerts: pl.DataFrame, groups: Sequence[AlertGroup], incident_ids: Sequence[str]
) -> pl.DataFrame:
    """Return selectors for `alerts`, whose `group` is an index into the other two arguments."""
    rows = []
    for group, incident_id in zip(groups, incident_ids, strict=True):
        sources, targets, ports = (sketch.distinct_count for sketch in group.sketches.values())
        has_range = ports > MAX_LISTED_VALUE_COUNT
        rows.append(
            (
                incident_id,
                sources <= max(MAX_HOST_COUNT, targets),
                targets <= MAX_HOST_COUNT or targets < sources,
                f"{group.min_port}-{group.max_port}" if has_range else None,
            )
        )
    schema = {"incident": pl.String, "has_src": pl.Boolean, "has_dst": pl.Boolean}
    context = pl.DataFrame(rows, schema | {"port_range": pl.String}, orient="row")
    selectors = alerts.hstack(context[alerts["group"]]).select(
        "incident",
        src=pl.when("has_src").then("src"),
        dst=pl.when("has_dst").then("dst"),
        protocol=pl.col("protocol").cast(SELECTOR_SCHEMA["protocol"], strict=False),
        dport=pl.coalesce("port_range", pl.col("dport").cast(pl.String)),
    )
    empty = SELECTOR_SCHEMA.to_frame()
    return copy_string_buffers(pl.concat([empty, selectors.unique()], how="diagonal"))
