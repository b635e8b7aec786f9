"""Loader for Argus biflow records, as `ra` prints them and as in the CTU-13 data set."""

import re
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    BENIGN,
    Category,
    Conversion,
    Glimpse,
    Identity,
    Label,
    LocalTime,
    Number,
    Port,
    Seconds,
    Serial,
    Table,
    TableLoader,
    common,
    conversions,
    direction,
)
from idskit_loaders.link_overhead import ETHERNET_HEADER_BYTES, add_ip_byte_fields

NON_IP_PROTOCOLS = ["man", "arp", "rarp", "llc", "ipx/spx"]
MAC_ADDRESS_PATTERN = r"^([0-9a-fA-F]{1,2}:){5}[0-9a-fA-F]{1,2}$"
# Argus reports three application protocols instead of UDP. Its "ipip" is IANA's, not IP in IP.
PROTOCOL_ALIASES = {"rtp": "udp", "rtcp": "udp", "udt": "udp", "ipip": "94"}
MAX_FRAME_BYTES = 1514
ESTIMATE_ASSUMPTION = (
    "The file has no packet counts per direction. They are estimated from the total and from each "
    "direction's bytes, and Ethernet is assumed."
)


def parse_protocol(name: pl.Expr) -> pl.Expr:
    """Return the IANA number of each protocol `name` as Argus prints it, by name or number."""
    return common.protocol_number(name.str.to_lowercase().replace(PROTOCOL_ALIASES))


_protocol = parse_protocol(pl.col("Proto"))
_sport = pl.col("Sport")
_icmp_code = pl.when(_protocol == common.PROTOCOLS["icmp"]).then(_sport // 256).otherwise("Dport")
_state = pl.col("State").str.to_uppercase()
_source_flags = direction.parse_flag_letters(_state.str.extract(r"^(\w*)_"))


def _build_port(name: str) -> pl.Expr:
    """Return the port in column `name`. Argus prints none for SCTP."""
    is_omitted = (_protocol == common.PROTOCOLS["sctp"]) & pl.col(name).is_null()
    return common.port(pl.when(is_omitted).then(0.0).otherwise(name), _protocol)


def _estimate_directions(src_bytes: pl.Expr, dst_bytes: pl.Expr) -> dict[str, Conversion]:
    """Return the `estimated_*` fields, from `TotPkts` and each direction's frame bytes.

    Packets are divided equally, as for requests and replies, within the limits of frame sizes.
    """
    total_packets = pl.col("TotPkts")
    min_ip_bytes = pl.when(_protocol == common.PROTOCOLS["tcp"]).then(40).otherwise(28)
    min_frame_bytes = min_ip_bytes + ETHERNET_HEADER_BYTES
    # Later limits take precedence: with offloading, frames exceed MAX_FRAME_BYTES.
    shared_src_packets = (
        (total_packets / 2)
        .ceil()
        .clip(lower_bound=(src_bytes / MAX_FRAME_BYTES).ceil())
        .clip(upper_bound=total_packets - (dst_bytes / MAX_FRAME_BYTES).ceil())
        .clip(lower_bound=total_packets - dst_bytes // min_frame_bytes)
        .clip(upper_bound=src_bytes // min_frame_bytes)
        .clip(upper_bound=total_packets - 1)
        .clip(lower_bound=1)
    )
    src_packets = (
        pl.when(dst_bytes == 0)
        .then(total_packets)
        .when(src_bytes == 0)
        .then(0.0)
        .when(dst_bytes.is_not_null())
        .then(shared_src_packets)
    )
    dst_packets = total_packets - src_packets
    estimates = {
        "src_packets": src_packets,
        "dst_packets": dst_packets,
        "src_ip_bytes": src_bytes - ETHERNET_HEADER_BYTES * src_packets,
        "dst_ip_bytes": dst_bytes - ETHERNET_HEADER_BYTES * dst_packets,
    }
    return {
        f"estimated_{name}": Conversion(value.clip(lower_bound=0), ESTIMATE_ASSUMPTION)
        for name, value in estimates.items()
    }


class ArgusLoader(TableLoader):
    """Read the delimited output of `ra`."""

    title = "an Argus file"
    columns = (
        LocalTime("StartTime", "stime"),  # local time, or seconds since 1970
        Seconds("Dur"),
        Category("Proto"),
        Identity("SrcAddr"),
        Serial("Sport"),  # for ICMP, its code and type in hexadecimal; for ICMPv6, the type
        Category("Dir"),
        Identity("DstAddr"),
        Port("Dport"),
        Category("State"),  # with `ra -Z b`, each endpoint's TCP flags: FSPA_FSPA
        Number("sTos"),
        Number("dTos"),
        Number("TotPkts"),
        Number("TotBytes"),  # frame bytes of both directions
        Number("SrcBytes"),
        Number("DstBytes"),
        Number("SrcPkts"),  # absent from CTU-13
        Number("DstPkts"),
        Label("Label"),
    )
    signature = ("TotPkts", "TotBytes", "SrcPkts", "StartTime", "dTos")
    labels = ("Label",)
    export_command = "ra -c ,"
    skips = {
        "not an IP flow": pl.col("Proto").is_in(
            [*NON_IP_PROTOCOLS, *map(str.upper, NON_IP_PROTOCOLS)]
        )
        # `ra -nn` prints the EtherType.
        | (pl.col("Proto").cast(pl.Float64, strict=False) > common.UNKNOWN_PROTOCOL),
        "a link-layer flow": pl.col("SrcAddr").str.contains(MAC_ADDRESS_PATTERN),
    }
    common = {
        "start": "StartTime",
        "src": "SrcAddr",
        "sport": _build_port("Sport"),
        "dst": "DstAddr",
        "dport": _build_port("Dport"),
        "protocol": _protocol,
        "icmp": common.icmp(_sport % 256 * 256 + _icmp_code, _protocol),
        "duration": "Dur",
        "src_packets": ["SrcPkts", pl.col("TotPkts") - pl.col("DstPkts")],
        "dst_packets": ["DstPkts", pl.col("TotPkts") - pl.col("SrcPkts")],
        "tcp_flags": pl.when(_protocol != common.PROTOCOLS["tcp"])
        .then(0.0)
        .when(_state.str.contains("_", literal=True))
        .then(common.tcp_flags(_state)),
        **direction.map_source_flags(_source_flags, _protocol),
    }

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with IP byte fields derived from Argus's frame byte counts."""
        src_bytes = pl.col("SrcBytes")
        column_names = [column.name for column in table.columns]
        has_dst_bytes = "DstBytes" in column_names
        dst_bytes = pl.col("DstBytes") if has_dst_bytes else pl.col("TotBytes") - src_bytes
        if "src_packets" not in table.common:
            estimates = conversions(_estimate_directions(src_bytes, dst_bytes), column_names)
            table = replace(table, common=table.common | estimates)
        return add_ip_byte_fields(table, glimpse, {"src": src_bytes, "dst": dst_bytes})

    def classify(self, label: str) -> str | None:
        """Return the class in a CTU label such as flow=From-Botnet-V42-UDP-DNS, or None.

        Labels without the prefix "flow=" are returned unchanged.
        """
        if not label.lower().startswith("flow="):
            return label
        # Flows *to* a labeled host come from unlabeled hosts, so their class is unknown.
        class_match = re.match(
            r"flow=(?:from-)?(normal|legitimate|botnet|malware)", label, re.IGNORECASE
        )
        if class_match is None:
            return None
        return (
            BENIGN if class_match[1].lower() in ("normal", "legitimate") else class_match[1].title()
        )
