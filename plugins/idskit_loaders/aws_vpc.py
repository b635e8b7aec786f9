"""Loader for AWS VPC flow logs: unidirectional flows, one record per aggregation interval."""

import re

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Code,
    Conversion,
    Identity,
    Label,
    Number,
    ReadOptions,
    Serial,
    Source,
    TableLoader,
    Time,
    Way,
    common,
    direction,
    fold,
)

DEFAULT_FORMAT_COLUMNS = (
    Serial("version"),
    Identity("account-id"),
    Identity("interface-id"),
    Identity("srcaddr"),
    Identity("dstaddr"),
    Serial("srcport"),
    Number("dstport"),
    Code("protocol"),
    Number("packets"),
    Number("bytes"),  # AWS does not specify the layer
    Time("start"),  # integer seconds with an error of up to 60 s, so no duration is derived
    Time("end"),
    Category("action"),
    Identity("log-status"),
)
# Other formats also have `srcaddr` and `dstaddr`, but none of these.
DISTINCTIVE_COLUMN_NAMES = (
    "interface-id", "account-id", "log-status", "vpc-id", "subnet-id", "instance-id", "az-id",
    "pkt-srcaddr", "pkt-dstaddr", "traffic-path",
)  # fmt: skip

_protocol = pl.col("protocol")
_zero_count = pl.col("packets") * 0
_log_status = pl.col("log-status")
_flags = (
    pl.when(_protocol == common.PROTOCOLS["tcp"]).then("tcp-flags").cast(pl.Int64, strict=False)
)
# AWS reports ACK only as a part of SYN-ACK. Transit gateways, which also report PSH, may differ.
_is_initiator = pl.when(_flags & (direction.SYN | direction.PSH) == direction.SYN).then(
    _flags & direction.ACK == 0
)


def _map_address(endpoint: str) -> list[Way]:
    """Return the mappings of the address of `endpoint`, "src" or "dst".

    At a NAT or transit gateway, the plain column has the interface's address, not the packet's.
    """
    names = (f"pkt-{endpoint}addr", f"{endpoint}addr")
    return [common.short_address(address) for address in (pl.coalesce(names), *map(pl.col, names))]


def _map_internal_flag(endpoint: str, flow_direction: str) -> list[Way]:
    """Return the mappings of whether `endpoint` is the interface that logged the record."""
    is_interface = pl.col("flow-direction").str.to_lowercase() == flow_direction
    is_forwarded = pl.col(f"pkt-{endpoint}addr") != pl.col(f"{endpoint}addr")
    return [is_interface & is_forwarded.ne_missing(True), is_interface]


class VpcLoader(TableLoader):
    """Read AWS VPC flow logs in the default or a custom field order."""

    title = "an AWS VPC flow log"
    columns = (
        *DEFAULT_FORMAT_COLUMNS,
        Number("tcp-flags"),
        Identity("pkt-srcaddr"),
        Identity("pkt-dstaddr"),
        Identity("flow-direction"),  # relative to the interface, whichever endpoint initiated
        Label("label"),
    )
    signature = (*DISTINCTIVE_COLUMN_NAMES, "srcaddr", "dstaddr")
    orders = (tuple(column.name for column in DEFAULT_FORMAT_COLUMNS),)
    labels = ("label",)
    one_way = True
    skips = {
        "a window without traffic (NODATA)": _log_status.is_in(["NODATA", "nodata"]),
        "a window in which AWS lost records (SKIPDATA)": _log_status.is_in(
            ["SKIPDATA", "skipdata"]
        ),
    }
    common = {
        "start": "start",
        "src": _map_address("src"),
        "sport": common.port(pl.col("srcport"), _protocol),
        "dst": _map_address("dst"),
        "dport": common.port(pl.col("dstport"), _protocol),
        "protocol": _protocol,
        "src_packets": "packets",
        "dst_packets": _zero_count,
        "src_ip_bytes": Conversion(
            pl.col("bytes"),
            "AWS does not specify the layer of `bytes`; the counts are assumed to be IP bytes.",
        ),
        "dst_ip_bytes": _zero_count,
        "tcp_flags": pl.col("tcp-flags") % 8,
        "is_initiator": _is_initiator,
        "is_bare_reply": _flags == direction.RST,
        "is_src_internal": _map_internal_flag("src", "egress"),
        "is_dst_internal": _map_internal_flag("dst", "ingress"),
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if only its addresses match."""
        if not (reader := self.create_reader(source, self.format_spec)):
            return 0
        present_names = self.format_spec.get_column_indices(reader.column_names).keys()
        has_default_fields = "protocol" in present_names and bool(
            present_names & {"start", "action", "flow-direction"}
        )
        is_distinctive = not set(map(fold, DISTINCTIVE_COLUMN_NAMES)).isdisjoint(
            map(fold, reader.column_names)
        )
        return len(present_names) if is_distinctive or has_default_fields else 0

    def describe_unreadable_file(self, head: bytes) -> str | None:
        """Return a remedy for a custom field order without a header, as CloudWatch Logs exports."""
        if not re.match(rb"[^\n{]*\beni-[0-9a-f]{8,17}\b", head):
            return None
        return (
            f"{self.title} with custom fields and no header. Add a first line with the field names "
            "of its log format, as in `version interface-id srcaddr dstaddr`"
        )
