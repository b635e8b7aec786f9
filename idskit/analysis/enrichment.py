"""Preparation of one partition for analyzers: direction, exclusions and names."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from idskit.alerts.allowlist import AllowlistMatcher
from idskit.alerts.services import DHCP_PORTS
from idskit.analysis import names
from idskit.analysis.flow_table import TCP, UDP
from idskit.analysis.networks import NetworkSet, get_multicast_networks
from idskit.contracts.evidence import CHANNEL_KEY
from idskit.flows.records import common
from idskit.flows.records.application import RECORD_SCHEMAS
from idskit.utils.frames import create_null_series
from idskit.utils.ip_addresses import pack_addresses

MULTICAST = "multicast or broadcast"
LINK_MANAGEMENT = "DHCP or neighbor discovery"
ALLOWED = "on the allow list"
EXCLUDED_TABLE = "excluded"
MAX_CONTINUATION_GAP_SECONDS = 60
NEIGHBOR_DISCOVERY_TYPES = (133, 137)  # the first and last ICMPv6 type


@dataclass(frozen=True)
class Enricher:
    """What is known of the whole evidence, and applies to each partition."""

    internal_networks: NetworkSet
    address_names: pl.DataFrame
    has_replies: bool  # false if the sensor sees one direction only
    allowlist: AllowlistMatcher | None

    def enrich_tables(
        self, tables: Mapping[str, pl.DataFrame]
    ) -> tuple[dict[str, pl.DataFrame], Counter[str]]:
        """Return the tables as analyzers see them, and the flows and queries allowed by each rule.

        The other flows are `EXCLUDED_TABLE`, with a `cause`, and any rule in `allowed_by`.
        """
        enriched = dict(tables)
        enriched["dns"] = names.merge_dns_messages(tables["dns"].drop("answers"))
        enriched["http"] = names.merge_http_messages(tables["http"])
        for table in ("dns", "http"):
            rows = self._classify_hosts(enriched[table]).drop("is_multicast")
            enriched[table] = names.add_domains(rows)
        flows = self._classify_hosts(tables["flows"]).with_columns(
            channel=pl.struct(CHANNEL_KEY).hash()
        )
        flows = names.add_flow_names(flows, enriched["http"], enriched["tls"], self.address_names)
        rules = self._match_allowlist(flows)
        causes = flows.select(_build_exclusion_cause(flows, rules)).to_series()
        flows, is_kept = flows.drop("is_multicast"), causes.is_null()
        excluded = flows.with_columns(cause=causes, allowed_by=rules).filter(~is_kept)
        if len(excluded):
            flows = flows.filter(is_kept)
        if not self.has_replies:
            is_tcp = pl.col("protocol") == TCP
            flows = flows.with_columns(is_failed=pl.when(is_tcp).then("is_failed"))
        query_rules = pl.Series(dtype=pl.String)
        if self.allowlist:
            query_rules = self._match_allowlist(enriched["dns"])
            domain_rules = [rule.text for rule in self.allowlist.domain_rules]
            query_rules = query_rules.filter(query_rules.is_in(domain_rules))
            for table in RECORD_SCHEMAS:
                enriched[table] = enriched[table].filter(
                    self._match_allowlist(enriched[table]).is_null()
                )
        flows = _link_continuations(flows)
        rules = pl.concat([excluded.filter(cause=ALLOWED)["allowed_by"], query_rules])
        return enriched | {"flows": flows, EXCLUDED_TABLE: excluded}, Counter(
            dict(rules.value_counts().rows())
        )

    def _match_allowlist(self, rows: pl.DataFrame) -> pl.Series:
        """Return the rule that allows each row, by its endpoints or its name, or null."""
        return self.allowlist.match_rules(rows) if self.allowlist else create_null_series(len(rows))

    def _classify_hosts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with both internal flags and `is_multicast`. A host name is external."""
        columns = {"is_multicast": pl.Series(dtype=pl.Boolean)}
        for side in ("src", "dst"):
            name = f"is_{side}_internal"
            columns[name] = pl.Series(dtype=pl.Boolean)
            if rows.is_empty():
                continue
            hosts = rows[side].unique()
            packed = pack_addresses(hosts)
            internal_hosts = hosts.filter(self.internal_networks.match_packed(packed))
            columns[name] = rows[side].is_in(internal_hosts.implode())
            if name in rows:
                columns[name] |= rows[name].fill_null(False)
            if side == "dst":
                groups = hosts.filter(get_multicast_networks().match_packed(packed))
                columns["is_multicast"] = rows[side].is_in(groups.implode())
        return rows.with_columns(**columns)


def _link_continuations(flows: pl.DataFrame) -> pl.DataFrame:
    """Mark the records into which an exporter's timeout split one TCP connection.

    The later ones get `has_syn` false, and the first gets the duration of them all.
    """
    may_continue = (pl.col("protocol") == TCP) & pl.col("has_syn").ne_missing(True)
    connection = (pl.col("channel") + pl.col("sport").hash()).alias("connection")
    candidates = flows.select(connection.filter(may_continue)).to_series()
    if candidates.is_empty():
        return flows
    begin = pl.col("start").dt.epoch("us") / 1e6
    is_continuation = (
        may_continue
        & (pl.col("connection") == pl.col("connection").shift())
        & (pl.col("begin") - pl.col("end").shift() <= MAX_CONTINUATION_GAP_SECONDS)
    ).fill_null(False)
    records = (
        flows.lazy()
        .with_row_index()
        .filter(
            connection.is_in(candidates.implode()),
            ~pl.col("is_failed").fill_null(False) | may_continue,
        )
        .select(
            "index",
            "protocol",
            "has_syn",
            "is_failed",
            connection,
            begin=begin,
            end=begin + pl.col("duration"),
        )
        .sort("connection", "begin")
        .with_columns(is_continuation=is_continuation)
        .with_columns(session=(~pl.col("is_continuation")).cum_sum())
        .filter(pl.len().over("session") > 1, (~pl.col("is_failed")).any().over("session"))
        .with_columns(duration=pl.max("end").over("session") - pl.col("begin"))
        .collect()
    )
    later, first = records.filter("is_continuation"), records.filter(~pl.col("is_continuation"))
    return flows.with_columns(
        flows["has_syn"].clone().scatter(later["index"], False),
        flows["duration"].clone().scatter(first["index"], first["duration"]),
    )


def _build_exclusion_cause(flows: pl.DataFrame, rules: pl.Series) -> pl.Expr:
    is_udp = pl.col("protocol") == UDP
    is_subnet_broadcast = (
        is_udp
        & pl.col("is_src_internal")
        & (pl.col("dst_packets").fill_null(0) == 0)
        & pl.col("dst").str.ends_with(".255")
    )
    is_dhcp = is_udp & pl.col("sport").is_in(DHCP_PORTS) & pl.col("dport").is_in(DHCP_PORTS)
    is_discovery = (pl.col("protocol") == common.PROTOCOLS["icmpv6"]) & (
        pl.col("icmp") // 256
    ).is_between(*NEIGHBOR_DISCOVERY_TYPES)
    conditions: dict[str, pl.Expr | pl.Series] = {
        MULTICAST: pl.col("is_multicast") | is_subnet_broadcast,
        LINK_MANAGEMENT: is_dhcp | is_discovery,
        ALLOWED: rules.is_not_null(),
    }
    dtype = pl.Enum(list(conditions))
    return pl.coalesce(
        pl.when(is_match).then(pl.lit(cause, dtype)) for cause, is_match in conditions.items()
    )
