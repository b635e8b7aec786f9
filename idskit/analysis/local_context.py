"""What a finding's own partition shows about its hosts and its destination."""

import polars as pl

from idskit.alerts import services
from idskit.analysis.findings import FINDING_SCHEMA, match_findings
from idskit.contracts.evidence import Evidence

MIN_NAMED_DESTINATION_COUNT = 3  # from which a host's lookups count as visible
MAX_LOCAL_EXCHANGE_SECONDS = 0.005
MIN_NAMED_FRACTION = 0.2  # of its external channels,
MIN_COVERAGE_CHANNEL_COUNT = 40  # if it has this many
MIN_OFFLINE_SERVER_COUNT = 3
MIN_UNIDENTIFIED_SECONDS = 4 * 3600
CONTEXT_FLOW_COLUMNS = (
    *("start", "duration", "name", "domain", "service", "has_syn", "is_failed", "src_packets"),
    *("is_popular", "is_proxied", "is_host_missing", "is_certificate_invalid"),
)
CONTEXT_DTYPES: dict[str, pl.DataType | type[pl.DataType]] = {
    "is_src_internal": pl.Boolean,
    "is_dst_internal": pl.Boolean,
    "first_start": pl.Datetime("us", "UTC"),
    "top_domain": pl.String,
    **dict.fromkeys(
        (
            *("is_popular", "is_named", "is_proxied", "is_http", "is_irc", "is_unidentified"),
            *("is_certificate_invalid", "is_mostly_failed", "is_midstream", "is_host_missing"),
            *("has_visible_names", "is_peer_to_peer", "is_offline", "has_low_latency"),
        ),
        pl.Boolean,
    ),
}


def add_local_context(
    findings: pl.DataFrame, evidence: Evidence, has_all_columns: bool
) -> pl.DataFrame:
    """Return `findings` with `CONTEXT_DTYPES`, from the flows of the partition that gave them.

    `has_all_columns` is false for a partition by destination.
    """
    flows = evidence.channels if has_all_columns else evidence.flows
    tables = (flows, evidence.dns, evidence.http)
    findings = findings.with_columns(**_build_internal_flags(findings, tables))
    if has_all_columns and findings["weighs_destination"].any():
        findings = _add_destination_context(findings, evidence)
    return findings.select(
        *FINDING_SCHEMA,
        *(
            pl.col(name) if name in findings else pl.lit(None, dtype).alias(name)
            for name, dtype in CONTEXT_DTYPES.items()
        ),
    )


def _add_destination_context(findings: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
    findings = findings.with_row_index("finding")
    flows = evidence.flows
    weighed = findings.filter("weighs_destination", table="flows")
    matches = match_findings(flows, weighed, "finding")
    service = pl.col("service")
    # A whole TCP exchange takes several round trips. Some exporters round durations to 0.
    is_exchange = ~pl.col("is_failed") & (pl.col("src_packets") >= 4) & (pl.col("duration") > 0)
    exchange_seconds = pl.col("duration").filter(is_exchange & pl.col("has_syn").ne_missing(False))
    summaries = (
        flows.select(CONTEXT_FLOW_COLUMNS)[matches["index"]]
        .with_columns(
            finding=matches["finding"], is_http=service == "http", is_irc=service == "irc"
        )
        .with_columns(is_named=pl.col("name").is_not_null(), has_service=service.is_not_null())
        .group_by("finding")
        .agg(
            pl.max(
                "is_proxied",
                "is_irc",
                "is_certificate_invalid",
                "has_syn",
                "has_service",
                "duration",
            ),
            pl.mean("is_popular", "is_named", "is_failed", "is_http", "is_host_missing"),
            first_start=pl.min("start"),
            has_low_latency=exchange_seconds.quantile(0.25) < MAX_LOCAL_EXCHANGE_SECONDS,
            top_domain=pl.min("domain"),
        )
        .with_columns(
            pl.col("is_popular", "is_named", "is_http", "is_host_missing") >= 0.5,
            is_mostly_failed=pl.col("is_failed") >= 0.5,
            is_midstream=~pl.col("has_syn"),
            is_unidentified=~pl.col("has_service")
            & pl.col("has_syn")
            & (pl.col("duration") >= MIN_UNIDENTIFIED_SECONDS)
            & flows["service"].is_not_null().any(),
        )
        .drop("is_failed")
    )
    return findings.join(summaries, "finding", "left").with_columns(
        has_visible_names=pl.col("src").is_in(_find_hosts_with_names(evidence).implode()),
        is_peer_to_peer=pl.col("src").is_in(evidence.peer_to_peer_hosts.implode()),
        is_offline=pl.col("src").is_in(_find_offline_hosts(evidence).implode()),
    )


def _find_hosts_with_names(evidence: Evidence) -> pl.Series:
    """Return the sources whose destinations usually have names, so that a missing one is a sign."""
    named = evidence.flows.select("src", "name", "channel").drop_nulls("name")
    answered = evidence.dns.filter(response_code=0).select("src", "name")
    counts = (
        pl.concat([named.drop("channel"), answered]).group_by("src").agg(pl.col("name").n_unique())
    )
    hosts = counts.filter(pl.col("name") >= MIN_NAMED_DESTINATION_COUNT)
    # Encrypted DNS, or a log that covers part of the period, leaves most servers without a name.
    coverage = (
        evidence.channels.filter(
            pl.col("src").is_in(hosts["src"].implode()),
            ~pl.col("is_failed"),
            ~pl.col("is_dst_internal"),
        )
        .group_by("src")
        .agg(pl.len(), fraction=pl.col("channel").is_in(named["channel"].unique().implode()).mean())
    )
    lacks_name_coverage = (pl.col("len") >= MIN_COVERAGE_CHANNEL_COUNT) & (
        pl.col("fraction") < MIN_NAMED_FRACTION
    )
    return hosts.join(coverage.filter(lacks_name_coverage), "src", "anti")["src"]


def _find_offline_hosts(evidence: Evidence) -> pl.Series:
    """Return the sources that fail to reach nearly all of several web servers."""
    is_web = ~pl.col("is_dst_internal") & pl.col("dport").is_in(services.WEB_PORTS)
    totals = evidence.channels.filter(is_web).group_by("src").agg(pl.len(), pl.mean("is_failed"))
    return totals.filter(pl.col("len") >= MIN_OFFLINE_SERVER_COUNT, pl.col("is_failed") >= 0.8)[
        "src"
    ]


def _build_internal_flags(
    findings: pl.DataFrame, tables: tuple[pl.DataFrame, ...]
) -> dict[str, pl.Expr]:
    flags = {}
    for side in ("src", "dst"):
        name = f"is_{side}_internal"
        is_relevant = pl.col(name) & pl.col(side).is_in(findings[side].unique().implode())
        hosts = pl.concat(rows.select(side, name) for rows in tables).filter(is_relevant)[side]
        flags[name] = pl.col(side).is_in(hosts.unique().implode())
    return flags
