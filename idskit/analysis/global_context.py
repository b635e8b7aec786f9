"""Context that needs every partition, or the baseline: who else uses a finding's destination."""

import polars as pl

from idskit.analysis.public_lists import match_provider_addresses
from idskit.analysis.store import EvidenceStore
from idskit.utils.frames import copy_string_buffers

MAX_CALLBACK_DELAY_SECONDS = 60


def add_global_context(findings: pl.DataFrame, store: EvidenceStore) -> pl.DataFrame:
    """Return `findings` with `client_count`, `is_callback` and `is_provider`.

    `client_count` is the number of internal hosts that use the destination, by address or domain.
    `is_callback` is true if the destination connected to the source just before.
    """
    weighed = findings.filter("weighs_destination")
    addresses = weighed["dst"].unique().implode()
    domains = weighed["top_domain"].drop_nulls().unique().implode()
    callers = weighed.select(src="dst", dst="src", callback_start="first_start").unique()
    address_counts, domain_counts, callbacks = [], [], []
    columns = ("src", "dst", "dport", "domain", "start", "is_src_internal", "is_failed", "has_syn")
    for flows in store.read_partitions("flows", columns):
        clients = flows.lazy().filter("is_src_internal")
        client_count = pl.col("src").n_unique().alias("count")
        lead_seconds = (pl.col("callback_start") - pl.col("start")).dt.total_microseconds() / 1e6
        by_address, by_domain, called = pl.collect_all(
            [
                clients.filter(pl.col("dst").is_in(addresses))
                .group_by("dst", "dport")
                .agg(client_count),
                clients.filter(pl.col("domain").is_in(domains))
                .group_by(top_domain="domain")
                .agg(client_count),
                flows.lazy()
                .filter(pl.col("src").is_in(addresses), ~pl.col("is_failed"), "has_syn")
                .join(callers.lazy(), ["src", "dst"])
                .filter(lead_seconds.is_between(0, MAX_CALLBACK_DELAY_SECONDS))
                .select(src="dst", dst="src", first_start="callback_start", is_callback=True),
            ]
        )
        address_counts.append(copy_string_buffers(by_address))
        domain_counts.append(copy_string_buffers(by_domain))
        callbacks.append(copy_string_buffers(called.unique()))
    by_address = pl.concat(address_counts).group_by("dst", "dport").agg(by_address=pl.sum("count"))
    by_domain = pl.concat(domain_counts).group_by("top_domain").agg(by_domain=pl.sum("count"))
    client_count = pl.when("weighs_destination").then(pl.coalesce("by_domain", "by_address", 0))
    is_provider = match_provider_addresses(findings["dst"]) if len(weighed) else pl.lit(False)
    return (
        findings.with_columns(is_provider=is_provider)
        .join(by_address, ["dst", "dport"], "left")
        .join(by_domain, "top_domain", "left")
        .join(pl.concat(callbacks).unique(), ["src", "dst", "first_start"], "left")
        .with_columns(client_count=client_count)
        .drop("by_address", "by_domain")
    )


def add_baseline_context(
    findings: pl.DataFrame, baseline_findings: pl.DataFrame, baseline: EvidenceStore
) -> pl.DataFrame:
    """Return `findings` with `is_in_baseline` and `is_new`.

    The first is true if the baseline has the same behavior between the same hosts, and the second
    if its flows have neither the destination, nor the same behavior.
    """
    destination = pl.coalesce("top_domain", "dst").alias("destination")
    key = ("kind", "src", "destination", "dport")
    known = baseline_findings.with_columns(destination).select(*key, is_in_baseline=True).unique()
    findings = findings.with_columns(destination).join(known, key, "left", nulls_equal=True)
    candidates = pl.concat([findings["destination"], findings["dst"]]).unique().implode()
    contacted = pl.concat(
        column.filter(column.is_in(candidates)).unique().alias("value")
        for flows in baseline.read_partitions("flows", ("dst", "domain"))
        for column in flows
    ).implode()
    is_contacted = pl.col("weighs_destination") & pl.col("destination").is_in(contacted)
    is_new = pl.col("is_in_baseline").is_null() & ~is_contacted
    return findings.with_columns(is_new=is_new).drop("destination")
