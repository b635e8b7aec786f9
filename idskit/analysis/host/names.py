"""The names of one host, and the names that it requested."""

from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address

import polars as pl

from idskit.analysis import names
from idskit.analysis.host.selection import HostSelector
from idskit.analysis.host.traffic import MAX_LISTED_COUNT
from idskit.utils.frames import copy_string_buffers

MAX_NAMES_PER_DOMAIN = 5  # more are listed as their domain: a tunnel has a new name in each query
NAME_ERROR = 3  # the DNS response code NXDOMAIN


@dataclass(frozen=True, kw_only=True)
class HostName:
    """A name in the evidence. The field names are keys of `--json`."""

    name: str
    is_own: bool  # it resolved to the host, or the host served it; otherwise the host requested it
    name_count: int  # above 1 if `name` stands for that many names under it
    tables: list[str]  # that show it: dns, http and tls
    records: int
    failed_records: int  # DNS responses that the name does not exist
    is_popular: bool
    first: datetime | None
    last: datetime | None


class NameAccumulator:
    """Call `add_records` for each partition."""

    def __init__(self, selector: HostSelector) -> None:
        self._selector = selector
        self._parts: list[pl.DataFrame] = []
        self._user_agents: list[pl.DataFrame] = []
        self.record_count = 0  # that the host sent or received

    def add_records(self, dns: pl.DataFrame, http: pl.DataFrame, tls: pl.DataFrame) -> None:
        """Add records as they were read, before enrichment."""
        own_dns = self._select_answers(dns)
        dns, http, tls = map(self._selector.select_rows, (dns, http, tls))
        self.record_count += len(dns) + len(http) + len(tls)
        dns = names.merge_dns_messages(dns.drop("answers")).filter("is_source")
        http = names.merge_http_messages(http)
        # A proxy's requests name other servers.
        is_forwarded = (pl.col("method") == "CONNECT") | pl.col("uri").str.contains("^https?://")
        served_http = http.filter(pl.col("is_source") | ~is_forwarded.fill_null(False))
        tables = (("dns", dns), ("dns", own_dns), ("http", served_http), ("tls", tls))
        records = pl.concat(
            rows.drop_nulls("name").select(
                "name",
                "start",
                is_own=~pl.col("is_source"),
                table=pl.lit(table),
                is_failed=pl.col("response_code") == NAME_ERROR if rows is dns else False,
            )
            for table, rows in tables
        )
        self._parts.append(copy_string_buffers(_sum_names(names.add_domains(records))))
        agents = http.filter("is_source").drop_nulls("user_agent").group_by("user_agent").len()
        self._user_agents.append(copy_string_buffers(agents))

    def _select_answers(self, dns: pl.DataFrame) -> pl.DataFrame:
        """Return the names that resolved to the host, and those that a reverse lookup gave."""
        answers = dns.explode("answers").drop_nulls("answers")
        reverse_name = ip_address(self._selector.address).reverse_pointer
        forward = answers.filter(self._selector.match_addresses(answers["answers"]))
        reverse = answers.filter(name=reverse_name).with_columns(
            name=names.normalize_name(pl.col("answers"))
        )
        return names.merge_dns_messages(pl.concat([forward, reverse])).with_columns(is_source=False)

    def list_names(self) -> tuple[list[HostName], dict[str, int]]:
        """Return the host's own and then its requested names, and the count of each kind."""
        totals = (
            pl.concat(self._parts)
            .group_by("name", "is_own")
            .agg(
                pl.max("name_count", "is_popular", "last"),
                pl.sum("records", "failed_records"),
                pl.min("first"),
                tables=pl.col("tables").list.explode().unique().sort(),
            )
            .sort(~pl.col("is_own"), -pl.col("records").cast(pl.Int64), "name")
        )
        listed = totals.filter(pl.int_range(pl.len()).over("is_own") < MAX_LISTED_COUNT)
        own_count = int(totals["is_own"].sum())
        counts = {"own": own_count, "requested": len(totals) - own_count}
        return [HostName(**row) for row in listed.to_dicts()], counts

    def count_user_agents(self) -> dict[str, int]:
        """Return the host's HTTP requests by user agent, the most frequent first."""
        totals = pl.concat(self._user_agents).group_by("user_agent").sum()
        ranked = totals.sort("len", "user_agent", descending=[True, False])
        return dict(ranked.head(MAX_LISTED_COUNT).rows())


def _sum_names(records: pl.DataFrame) -> pl.DataFrame:
    # Reverse lookups have no registrable domain.
    reverse_zone = pl.col("name").str.extract(r"\.((?:in-addr|ip6)\.arpa)$")
    domain = pl.coalesce(reverse_zone, "domain", "name")
    is_many = pl.col("name").n_unique().over("is_own", domain) > MAX_NAMES_PER_DOMAIN
    return (
        records.with_columns(listed_name=pl.when(is_many).then(domain).otherwise("name"))
        .group_by("listed_name", "is_own")
        .agg(
            pl.col("is_popular").any(),
            name_count=pl.col("name").n_unique(),
            tables=pl.col("table").unique(),
            records=pl.len(),
            failed_records=pl.sum("is_failed"),
            first=pl.min("start"),
            last=pl.max("start"),
        )
        .rename({"listed_name": "name"})
    )
