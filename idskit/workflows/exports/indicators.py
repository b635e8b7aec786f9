"""The external attackers' addresses and domains in the leads. Ambiguous ones are omitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address

import polars as pl

from idskit.alerts import behaviors, services
from idskit.alerts.incidents.incident import Incident
from idskit.alerts.rules.syntax import DOMAIN_PATTERN
from idskit.analysis.findings import match_findings
from idskit.analysis.flow_table import TCP, UDP
from idskit.analysis.names import add_domains
from idskit.analysis.networks import NetworkSet
from idskit.analysis.public_lists import match_shared_addresses, match_shared_domains
from idskit.analysis.result import Analysis
from idskit.contracts.behavior import LEAD_SCORE
from idskit.flows.parsing.timestamps import UTC_DTYPE
from idskit.utils.escaping import escape_csv_cells
from idskit.utils.frames import copy_string_buffers
from idskit.utils.ip_addresses import INVALID_ADDRESS, format_packed_address, pack_address

# Which part of a row identifies the attacker.
PROBER, FLOODER, PEER, DOMAIN = "prober", "flooder", "peer", "domain"
ROLES_BY_KIND = {
    **dict.fromkeys((behaviors.PORT_SCAN.kind, behaviors.HOST_SWEEP.kind), PROBER),
    behaviors.PASSWORD_GUESSING.kind: PROBER,
    behaviors.FLOOD.kind: FLOODER,
    **dict.fromkeys((behaviors.BEACON.kind, behaviors.UPLOAD.kind), PEER),
    **dict.fromkeys((behaviors.LONG_CONNECTION.kind, behaviors.ICMP_TUNNEL.kind), PEER),
    behaviors.INDICATOR_MATCH.kind: PEER,
    **dict.fromkeys((behaviors.DNS_TUNNEL.kind, behaviors.GENERATED_DOMAINS.kind), DOMAIN),
}
CANDIDATE_SCHEMA = pl.Schema(
    dict.fromkeys(("incident", "address", "name"), pl.String())
    | dict.fromkeys(("first", "last"), UTC_DTYPE)
)
_OPTIONAL_DTYPES = {"name": pl.String, "is_query": pl.Boolean} | dict.fromkeys(
    ("has_syn", "is_failed", "is_proxied"), pl.Boolean
)
CSV_COLUMNS = ("indicator", "type", "kind", "severity", "first_seen", "last_seen", "incidents")
CSV_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


@dataclass(frozen=True)
class Indicator:
    """An address or a domain, and the leads that have it, in rank order."""

    value: str
    type: str  # as STIX names it
    first: datetime | None
    last: datetime | None
    incidents: list[Incident]


def read_analysis_candidates(analysis: Analysis) -> Iterator[pl.DataFrame]:
    """Yield frames with `CANDIDATE_SCHEMA` for the analyzers' incidents."""
    ids = pl.Series([activity.id for activity in analysis.activities], dtype=pl.String)
    findings = analysis.findings.with_columns(
        id=ids[analysis.findings["incident"]],
        role=pl.col("kind").replace_strict(ROLES_BY_KIND, default=None, return_dtype=pl.String),
    ).filter(
        pl.col("role").is_not_null(),
        (pl.col("kind") != behaviors.INDICATOR_MATCH.kind) | (pl.col("table") == "flows"),
        ~pl.col("is_folded") | (pl.col("score") >= LEAD_SCORE),
        # Otherwise the rows include the victim's clients, and spoofed or reflected packets.
        pl.col("src").is_not_null() & pl.col("is_reversed").ne_missing(True),
    )
    context = findings.select("role", "is_proxied", incident="id")
    for (table,), selected in findings.with_row_index("finding").group_by("table"):
        for rows in analysis.store.read_partitions(table):
            matches = match_findings(rows, selected, "finding")
            matched = rows[matches["index"]].with_columns(context[matches["finding"]])
            if table == "dns":  # a tunnel's names are its data
                matched = matched.with_columns(name="domain", is_query=True)
            yield _select_candidates(matched)


def select_model_candidates(
    alerts: pl.DataFrame, incidents: Sequence[Incident], internal_networks: NetworkSet
) -> pl.DataFrame:
    """Return `CANDIDATE_SCHEMA` for `alerts`, whose `group` is an index into `incidents`."""
    roles = [
        PROBER
        if incident.kind == "repeated attempts"
        and set(incident.ports) & services.LOGIN_SERVICES_BY_PORT.keys()
        else ROLES_BY_KIND.get(incident.kind)
        for incident in incidents
    ]
    context = pl.DataFrame(
        {"incident": [incident.id for incident in incidents], "role": roles},
        {"incident": pl.String, "role": pl.String},
    )
    rows = alerts.hstack(context[alerts["group"]]).filter(pl.col("role") != FLOODER)
    return _select_candidates(
        rows.with_columns(
            internal_networks.match_addresses(rows[side]).alias(f"is_{side}_internal")
            for side in ("src", "dst")
        )
    )


def _select_candidates(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name)
        for name, dtype in _OPTIONAL_DTYPES.items()
        if name not in rows
    )
    role, protocol = pl.col("role"), pl.col("protocol")
    is_inbound = ~pl.col("is_src_internal") & pl.col("is_dst_internal")
    is_outbound = pl.col("is_src_internal") & ~pl.col("is_dst_internal")
    # Reflected packets come from a server's port, or without a SYN.
    sport = pl.col("sport")
    is_from_server = (sport < services.MIN_CLIENT_PORT) | sport.is_in(services.SERVER_PORTS)
    may_be_reply = (
        pl.when(protocol == TCP)
        .then(pl.coalesce(~pl.col("has_syn"), is_from_server))
        .otherwise((protocol == UDP) & is_from_server)
    )
    # A source that completed a handshake is not spoofed.
    is_established = (protocol == TCP) & ~pl.col("is_failed")
    is_source = (
        pl.when(role == PROBER)
        .then(may_be_reply.ne_missing(True))
        .otherwise(role.is_in([FLOODER, PEER]) & is_established)
    )
    is_server = (role == PEER) & is_outbound
    is_named = is_server | ((role == PEER) & pl.col("is_proxied")) | pl.col("is_query")
    return copy_string_buffers(
        rows.group_by(
            "incident",
            address=pl.when(is_source & is_inbound).then("src").when(is_server).then("dst"),
            name=pl.when(is_named).then("name"),
        ).agg(first=pl.min("start"), last=pl.max("start"))
    )


def list_indicators(candidates: pl.DataFrame, leads: Sequence[Incident]) -> list[Indicator]:
    """Return the `candidates` of `leads` that many others do not use, in rank order."""
    ranks = {incident.id: rank for rank, incident in enumerate(leads)}
    rows = add_domains(candidates.filter(pl.col("incident").is_in(list(ranks))))
    rows = rows.with_columns(
        rank=pl.col("incident").replace_strict(ranks, return_dtype=pl.UInt32),
        is_shared=pl.col("is_popular")
        | match_shared_domains(rows["domain"])
        | match_shared_domains(rows["name"]),
    )
    addresses = rows.filter(
        ~pl.col("is_shared").any().over("address"), ~match_shared_addresses(rows["address"])
    )
    names = rows.filter(~pl.col("is_shared"), pl.col("domain").is_not_null())
    values = pl.concat(
        frame.select("rank", "first", "last", value=column, is_name=column == "name")
        for frame, column in ((addresses, "address"), (names, "name"))
    )
    totals = (
        values.drop_nulls("value")
        .group_by("value", "is_name")
        .agg(pl.col("rank").unique().sort(), pl.min("first"), pl.max("last"))
        .sort(pl.col("rank").list.first(), "is_name", "value")
    )
    return [
        Indicator(*typed_value, first, last, [leads[rank] for rank in incident_ranks])
        for value, is_name, incident_ranks, first, last in totals.iter_rows()
        if (typed_value := _parse_domain(value) if is_name else _parse_address(value))
    ]


def _parse_domain(name: str) -> tuple[str, str] | None:
    """Return the value and its type, if `name` has only the characters of a host name."""
    match = DOMAIN_PATTERN.fullmatch(name)
    is_valid = match and match[1] == name and name[0] != "-" and not name.endswith(".arpa")
    return (name, "domain-name") if is_valid else None


def _parse_address(text: str) -> tuple[str, str] | None:
    if (packed := pack_address(text)) == INVALID_ADDRESS:
        return None
    address = ip_address(format_packed_address(packed))
    is_host = not (address.is_unspecified or address.is_multicast or address.is_reserved)
    return (str(address), f"ipv{address.version}-addr") if is_host else None


def render_indicator_csv(indicators: Sequence[Indicator]) -> str:
    """Return one row for each indicator. It names no victim, so it can be shared."""
    rows = pl.DataFrame(
        [
            (
                item.value,
                item.type,
                item.incidents[0].kind,
                item.incidents[0].severity,
                *(time and time.strftime(CSV_TIME_FORMAT) for time in (item.first, item.last)),
                " ".join(incident.id for incident in item.incidents),
            )
            for item in indicators
        ],
        dict.fromkeys(CSV_COLUMNS, pl.String),
        orient="row",
    )
    return escape_csv_cells(rows).write_csv()
