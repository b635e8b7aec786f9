"""Tunnels through DNS and ICMP."""

from dataclasses import replace

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import CHANNEL_KEY, PROTOCOLS, Analyzer, Evidence, behaviors, score_count
from idskit_analyzers.expressions import is_icmp, is_udp

DATA_QUERY_TYPES = (5, 10, 15, 16, 25, 65_399)  # CNAME, NULL, MX, TXT, KEY and PRIVATE
# Blocklists and reverse zones are asked about an address, written as labels.
ADDRESS_LOOKUP_PATTERN = r"^(\d{1,3}[.-]){4}|^([0-9a-f]\.){16}|\.arpa$"
LOCAL_NAME_PATTERN = r"\.(local|lan|home|corp|internal|localdomain)$|^_|\._"
MIN_DATA_SUBDOMAIN_LENGTH = 6  # in a query of such a type
ENCODED_LABEL_PATTERN = r"[^.-]{16}"  # words are shorter, or joined by hyphens
ECHO_TYPES = {PROTOCOLS["icmp"]: (0, 8), PROTOCOLS["icmpv6"]: (128, 129)}


class DnsTunnelAnalyzer(Analyzer):
    """Detect a client that encodes data in the names under one unpopular domain."""

    behavior = behaviors.DNS_TUNNEL
    table = "dns"
    required_fields = ("name",)
    threshold_measurements = {"min_plain_name_count": "name_count"}

    min_name_count: PositiveInt = 15
    min_encoded_bytes: PositiveInt = 600  # in all distinct subdomains that look encoded
    min_plain_name_count: PositiveInt = 300  # of short subdomains

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each client, resolver and domain. One domain is one activity."""
        name = pl.col("name")
        subdomain = name.str.head(
            name.str.len_chars() - pl.col("domain").str.len_chars().fill_null(0)
        )
        length = pl.col("subdomain").str.len_chars()
        key = ("src", "domain")
        queries = evidence.dns.filter(
            ~pl.col("is_popular"),
            pl.col("dport") == 53,
            ~name.str.contains(f"{ADDRESS_LOOKUP_PATTERN}|{LOCAL_NAME_PATTERN}"),
        ).with_columns(is_data_type=pl.col("query_type").is_in(DATA_QUERY_TYPES))
        is_encoded = pl.col("subdomain").str.contains(ENCODED_LABEL_PATTERN) | (
            pl.col("is_data_type") & (length >= MIN_DATA_SUBDOMAIN_LENGTH)
        )
        summaries = (
            queries.group_by(*key, "name")
            .agg(
                pl.max("is_data_type"),
                is_failed=(pl.col("response_code") == 3).all()
                & pl.col("response_code").is_not_null().any(),
            )
            .filter(pl.len().over(key) >= self.min_name_count)
            .with_columns(subdomain=subdomain)
            .group_by(key)
            .agg(
                name_count=pl.len(),
                encoded_name_count=is_encoded.sum(),
                encoded_bytes=length.filter(is_encoded).sum(),
                mean_subdomain_length=length.mean(),
                data_type_fraction=pl.mean("is_data_type"),
                failure_ratio=pl.mean("is_failed"),
            )
        )
        count, mean_length = pl.col("name_count"), pl.col("mean_subdomain_length")
        # Reputation services answer NXDOMAIN for most of the hashes that they are asked about.
        is_lookup_service = pl.col("failure_ratio").is_between(0.5, 1, "left") & (mean_length <= 45)
        is_encoded_tunnel = (
            (pl.col("encoded_name_count") >= self.min_name_count)
            & (pl.col("encoded_name_count") >= 0.5 * count)
            & (pl.col("encoded_bytes") >= self.min_encoded_bytes)
        )
        is_plain_tunnel = (
            (count >= self.min_plain_name_count)
            & (mean_length >= 8)
            & pl.col("domain").is_not_null()
            & (pl.col("failure_ratio") < 0.5)
        )
        score = pl.max_horizontal(
            score_count(pl.col("encoded_bytes"), self.min_encoded_bytes),
            score_count(count, self.min_plain_name_count),
        )
        findings = summaries.filter(is_encoded_tunnel | is_plain_tunnel).with_columns(
            score=score + pl.col("data_type_fraction").fill_null(0) - 4 * is_lookup_service,
            activity=pl.coalesce("domain", "src"),
        )
        resolvers = queries.select(*key, "dst", "protocol", "dport").unique()
        return findings.join(resolvers, key, nulls_equal=True)


class DnsVolumeAnalyzer(Analyzer):
    """Detect a tunnel from the size of its queries, for clients whose queries are not logged."""

    behavior = replace(behaviors.DNS_TUNNEL, plot="volume")
    required_fields = ("dport", "src_packets", "src_payload_bytes")

    min_query_count: PositiveInt = 100
    min_query_bytes: PositiveFloat = 90  # on average; ordinary queries take 30 to 60

    def detect_findings(self, evidence: Evidence) -> pl.LazyFrame:
        """Return a finding for each client and resolver with many large queries."""
        size = pl.col("src_payload_bytes") / pl.col("src_packets")
        return (
            evidence.select_flows(evidence.channels.filter(is_udp, pl.col("dport") == 53))
            .lazy()
            .join(evidence.dns.lazy().select("src").unique(), "src", "anti")
            .filter(pl.col("src_packets") > 0)
            .group_by(CHANNEL_KEY)
            .agg(
                query_count=pl.col("src_packets")
                .cast(pl.Float64)
                .filter(size >= self.min_query_bytes)
                .sum(),
                total_count=pl.col("src_packets").cast(pl.Float64).sum(),
            )
            .filter(
                pl.col("query_count") >= self.min_query_count,
                pl.col("query_count") >= 0.25 * pl.col("total_count"),
            )
            .select(
                *CHANNEL_KEY,
                "query_count",
                score=score_count(pl.col("query_count"), self.min_query_count),
            )
        )


class IcmpTunnelAnalyzer(Analyzer):
    """Detect echo packets that are larger or more varied than a ping's."""

    behavior = behaviors.ICMP_TUNNEL
    required_fields = ("icmp", "src_packets", "src_payload_bytes")
    threshold_measurements = {
        "min_varied_bytes": "mean_packet_bytes",
        "min_constant_bytes": "mean_packet_bytes",
    }

    min_packet_count: PositiveInt = 30
    min_varied_bytes: PositiveFloat = 40  # payload a packet, on average, if sizes vary
    min_constant_bytes: PositiveFloat = 170  # if they do not; ping sends 32 or 56

    def detect_findings(self, evidence: Evidence) -> pl.LazyFrame:
        """Return a finding for each direction of a tunnel. One pair of hosts is one activity."""
        is_echo = pl.any_horizontal(
            (pl.col("protocol") == protocol) & (pl.col("icmp") // 256).is_in(types)
            for protocol, types in ECHO_TYPES.items()
        )
        sent, received = pl.col("src_payload_bytes"), pl.col("dst_payload_bytes").fill_null(0)
        requests, replies = (
            pl.col(f"{side}_packets").cast(pl.Float64).fill_null(0) for side in ("src", "dst")
        )
        # Pings have one size, which the reply repeats.
        is_mixed = (sent % requests > 0) | (sent * replies != received * requests)
        count, size = pl.col("packet_count"), pl.col("mean_packet_bytes")
        is_varied = (pl.col("mixed_fraction") >= 0.5) | (pl.col("size_count") >= 10)
        return (
            evidence.select_flows(evidence.channels.filter(is_icmp))
            .lazy()
            .filter(is_echo, requests > 0)
            .group_by(CHANNEL_KEY)
            .agg(
                packet_count=(requests + replies).sum(),
                mean_packet_bytes=(sent + received).sum() / (requests + replies).sum(),
                mixed_fraction=requests.filter(is_mixed).sum() / requests.sum(),
                size_count=(sent / requests).n_unique(),
            )
            .filter(
                count >= self.min_packet_count,
                (is_varied & (size >= self.min_varied_bytes)) | (size >= self.min_constant_bytes),
            )
            .select(
                *CHANNEL_KEY,
                "packet_count",
                "mean_packet_bytes",
                has_varied_sizes=is_varied,
                score=score_count(count, self.min_packet_count) + is_varied - 1,
                activity=pl.concat_list("src", "dst").list.sort().list.join(" "),
            )
        )
