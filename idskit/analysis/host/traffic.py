"""One host's totals, peers, services and volumes over time."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import polars as pl

from idskit.alerts.timeline import TimelineAccumulator
from idskit.analysis import partitioning
from idskit.analysis.flow_table import TCP
from idskit.analysis.spool import SpillDirectory, Spool
from idskit.utils.frames import copy_string_buffers

MAX_LISTED_COUNT = 1000  # of peers, and of services in each direction
MAX_PEER_SERVICE_COUNT = 3
_SERVICE_KEY = ("direction", "protocol", "port")
_COUNTS = ("flows", "failed_flows", "bytes_sent", "bytes_received")
_TOTALS = (pl.sum(*_COUNTS), pl.min("first"), pl.max("last"))
_VOLUME_SCHEMA = dict.fromkeys(("begin", "end", "bytes_sent", "bytes_received"), pl.Float64)


@dataclass(frozen=True, kw_only=True)
class TrafficTotals:
    """The sums of some flows. The field names are keys of `--json`."""

    flows: int
    failed_flows: int  # TCP without payload, or another protocol without a reply
    bytes_sent: int  # payload, by the profiled host
    bytes_received: int
    first: datetime | None  # `first` and `last` are start times
    last: datetime | None


@dataclass(frozen=True, kw_only=True)
class Peer(TrafficTotals):
    """The traffic with one other address."""

    address: str
    name: str | None  # the most frequent name under which the host reached it
    is_internal: bool
    outbound_flows: int  # that the profiled host initiated
    services: list[tuple[int | None, int | None]]  # the busiest, as protocol and port
    service_count: int


@dataclass(frozen=True, kw_only=True)
class Service(TrafficTotals):
    """The traffic of one port: the profiled host's if inbound, or else that of its peers."""

    # "replies" answer requests that are not in the evidence, as in a reflection attack.
    direction: Literal["inbound", "outbound", "replies"]
    protocol: int | None
    port: int | None
    name: str | None  # the application protocol that the sensor recognized
    peer_count: int


@dataclass(frozen=True)
class VolumeBucket:
    """The flows that started in the `seconds` from `start`, and the payload of that period."""

    start: datetime
    seconds: int
    flows: int
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True, kw_only=True)
class HostTraffic(TrafficTotals):
    """All flows of one host."""

    outbound_flows: int
    inbound_flows: int
    reply_flows: int
    end: datetime | None  # of the last flow to end
    peer_count: int
    peers: list[Peer]
    service_counts: dict[str, int]  # by direction, and "answered": inbound, and not only failed
    services: list[Service]
    timeline: list[VolumeBucket]


class TrafficAccumulator:
    """Call `add_flows` for each partition. A flood's many peers spill to `directory`."""

    def __init__(self, directory: SpillDirectory) -> None:
        self._directory = directory
        self._channels: Spool | None = None  # totals by peer and service
        self._volumes = self._create_spool(pl.DataFrame(schema=_VOLUME_SCHEMA))
        self._timeline = TimelineAccumulator()
        self._last_end = 0.0

    def _create_spool(self, empty: pl.DataFrame) -> Spool:
        return Spool(self._directory, empty, partitioning.MAX_PARTITION_ROWS)

    def add_flows(self, flows: pl.DataFrame) -> None:
        """Add enriched `flows` of the host, with `is_source`."""

        def select_side(if_source: str, otherwise: str) -> pl.Expr:
            return pl.when("is_source").then(if_source).otherwise(otherwise)

        begin = pl.col("start").dt.epoch("us") / 1e6
        is_source = pl.col("is_source")
        is_reply = (pl.col("src_packets") == 0) & (pl.col("dst_packets") > 0)
        # Analyzers leave the outcome of an ICMP error open, but it is no use of a service.
        is_unanswered = ~is_source & (pl.col("protocol") != TCP) & (pl.col("dst_packets") == 0)
        flows = flows.with_columns(
            direction=pl.when(~is_source)
            .then(pl.lit("inbound"))
            .when(is_reply)
            .then(pl.lit("replies"))
            .otherwise(pl.lit("outbound")),
            is_failed=pl.coalesce("is_failed", is_unanswered),
            peer=select_side("dst", "src"),
            port="dport",
            is_internal=select_side("is_dst_internal", "is_src_internal"),
            bytes_sent=select_side("src_payload_bytes", "dst_payload_bytes").fill_null(0),
            bytes_received=select_side("dst_payload_bytes", "src_payload_bytes").fill_null(0),
            peer_name=pl.when("is_source").then("name"),
            begin=begin,
            end=begin + pl.col("duration").cast(pl.Float64).fill_null(0),
        )
        channels = flows.group_by("peer", *_SERVICE_KEY).agg(
            pl.sum("bytes_sent", "bytes_received"),
            pl.col("is_internal").any(),
            *(_get_most_frequent(name) for name in ("peer_name", "service")),
            flows=pl.len().cast(pl.Int64),
            failed_flows=pl.sum("is_failed").cast(pl.Int64),
            first=pl.min("start"),
            last=pl.max("start"),
        )
        self._channels = self._channels or self._create_spool(channels.clear())
        self._channels.append_rows(copy_string_buffers(channels))
        volumes = flows.select(list(_VOLUME_SCHEMA)).drop_nulls()
        self._volumes.append_rows(volumes)
        self._timeline.add_flows(np.floor(volumes["begin"].to_numpy()).astype(np.int64))
        self._last_end = volumes["end"].to_numpy().max(initial=self._last_end)

    def build_traffic(self, first_peers: Collection[str]) -> HostTraffic:
        """Return the result, in which `first_peers` precede the other peers."""
        services: list[pl.DataFrame] = []  # the totals so far
        peers, peer_count = [], 0
        for channels in self._read_channels():
            part = _sum_peers(channels)
            peer_count += len(part)
            peers.append(_rank_rows(part, "peer", first_peers).head(MAX_LISTED_COUNT))
            services = [_sum_services(pl.concat([*services, _list_service_peers(channels)]))]
        all_services = services[0]
        is_answered = pl.col("failed_flows") < pl.col("flows")
        listed_services = (
            _rank_rows(all_services.sort("protocol"), "port", ())
            .sort(
                "direction", ~is_answered & (pl.col("direction") == "inbound"), maintain_order=True
            )
            .filter(pl.int_range(pl.len()).over("direction") < MAX_LISTED_COUNT)
            .drop("name_flows")
        )
        listed_peers = _rank_rows(pl.concat(peers), "peer", first_peers).head(MAX_LISTED_COUNT)
        by_direction = {
            name: all_services.filter(direction=name) for name in ("inbound", "outbound", "replies")
        }
        flow_counts = {name: int(rows["flows"].sum()) for name, rows in by_direction.items()}
        totals = _round_bytes(all_services.select(*_TOTALS)).row(0, named=True)
        return HostTraffic(
            **totals,
            outbound_flows=flow_counts["outbound"],
            inbound_flows=flow_counts["inbound"],
            reply_flows=flow_counts["replies"],
            end=totals["last"] and datetime.fromtimestamp(self._last_end, UTC),
            peer_count=peer_count,
            peers=list(map(_create_peer, _round_bytes(listed_peers).to_dicts())),
            service_counts={name: len(rows) for name, rows in by_direction.items()}
            | {"answered": len(by_direction["inbound"].filter(is_answered))},
            services=[Service(**row) for row in _round_bytes(listed_services).to_dicts()],
            timeline=self._build_timeline(),
        )

    def _read_channels(self) -> Iterator[pl.DataFrame]:
        """Yield the totals in parts of bounded size, each with all rows of its peers."""
        assert self._channels
        spools, columns = [self._channels], self._channels.empty.columns
        if (count := math.ceil(self._channels.row_count / partitioning.MAX_PARTITION_ROWS)) > 1:
            spools = Spool.split_spools(spools, columns, pl.col("peer").hash() % count, count)
        return (spool.read_rows() for spool in spools)

    def _build_timeline(self) -> list[VolumeBucket]:
        """Spread each flow's payload evenly over its duration, as a long upload is no burst."""
        if not self._timeline.flow_counts:
            return []
        self._timeline.add_flows(last_end := np.array([int(self._last_end)]))  # extends the range
        self._timeline.flow_counts[int(last_end[0]) // self._timeline.bucket_seconds] -= 1
        buckets = self._timeline.list_buckets()
        width = self._timeline.bucket_seconds
        edges = buckets[0].start.timestamp() + width * np.arange(1, len(buckets) + 1)
        totals = np.zeros((len(edges), 2))  # before each edge
        for chunk in self._volumes.read_chunks(list(_VOLUME_SCHEMA)):
            begin, end = chunk["begin"].to_numpy(), chunk["end"].to_numpy()
            payload, duration = chunk[:, 2:].to_numpy(), np.maximum(end - begin, 1e-6)
            totals += [((edge - begin) / duration).clip(0, 1) @ payload for edge in edges]
        volumes = np.diff(totals.round(), axis=0, prepend=0)
        return [
            VolumeBucket(
                bucket.start.astimezone(UTC), width, bucket.flows, int(sent), int(received)
            )
            for bucket, (sent, received) in zip(buckets, volumes, strict=True)
        ]


def _create_peer(row: dict[str, Any]) -> Peer:
    services = [(item["protocol"], item["port"]) for item in row.pop("services")]
    return Peer(address=row.pop("peer"), services=services, **row)


def _get_most_frequent(name: str) -> pl.Expr:
    return pl.col(name).drop_nulls().mode().min()


def _get_busiest(name: str, weight: str = "flows") -> pl.Expr:
    """Return the non-null `name` of a group's row with the largest `weight`."""
    return pl.col(name).sort_by(weight, name, descending=True).drop_nulls().first()


def _sum_peers(channels: pl.DataFrame) -> pl.DataFrame:
    service = pl.struct("protocol", "port")
    services = service.sort_by(-pl.col("flows"), "port", "protocol").unique(maintain_order=True)
    return channels.group_by("peer").agg(
        *_TOTALS,
        pl.col("is_internal").any(),
        name=_get_busiest("peer_name"),
        outbound_flows=(pl.col("flows") * (pl.col("direction") == "outbound")).sum(),
        services=services.head(MAX_PEER_SERVICE_COUNT),
        service_count=service.n_unique(),
    )


def _list_service_peers(channels: pl.DataFrame) -> pl.DataFrame:
    return channels.group_by(_SERVICE_KEY).agg(
        *_TOTALS,
        name=_get_busiest("service"),
        name_flows=pl.col("flows").filter(pl.col("service").is_not_null()).max(),
        peer_count=pl.col("peer").n_unique(),
    )


def _sum_services(parts: pl.DataFrame) -> pl.DataFrame:
    return parts.group_by(_SERVICE_KEY).agg(
        *_TOTALS, _get_busiest("name", "name_flows"), pl.max("name_flows"), pl.sum("peer_count")
    )


def _rank_rows(rows: pl.DataFrame, key: str, first_keys: Collection[str]) -> pl.DataFrame:
    """Sort `rows` so that both those with many flows and those with much payload come early."""
    payload = pl.col("bytes_sent") + pl.col("bytes_received")
    shares = (value / value.sum() for value in (pl.col("flows"), payload))
    is_first = pl.col(key).cast(pl.String).is_in(list(first_keys))
    return rows.sort(
        ~is_first,
        -pl.max_horizontal(share.fill_nan(0) for share in shares),
        key,
        maintain_order=True,
    )


def _round_bytes(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col("bytes_sent", "bytes_received").clip(0, 2**62).cast(pl.Int64))
