"""Loaders for the unidirectional `netflow` events of Suricata and of AWS Network Firewall."""

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Conversion,
    Glimpse,
    Identity,
    Label,
    Number,
    Table,
    TableLoader,
    Time,
    direction,
)
from idskit_loaders import eve
from idskit_loaders.link_overhead import add_ip_byte_fields

NETFLOW_COLUMNS = (
    *eve.CONNECTION_COLUMNS,
    Time("netflow.start"),  # both records of a flow have its start and end
    Time("netflow.end"),
    Number("netflow.pkts"),
    Number("netflow.bytes"),
    Number("netflow.age"),  # integer seconds
    Category("tcp.tcp_flags"),  # the source's, in hexadecimal; 00 without a handshake
)
FIREWALL_PREFIX = "event."

_zero_count = pl.col("netflow.pkts") * 0


class SuricataNetflowLoader(eve.EveLoader):
    """Read the events of an EVE log whose `event_type` is "netflow"."""

    columns = (Identity("event_type"), *NETFLOW_COLUMNS, Label("label"))
    optional_keys = tuple(column.name for column in NETFLOW_COLUMNS)
    flows_are = eve.event_type == "netflow"
    one_way = True
    common = {
        **eve.map_common_fields("netflow"),
        "src_packets": "netflow.pkts",
        "dst_packets": _zero_count,
        "dst_ip_bytes": _zero_count,
        **direction.map_source_flags(eve.tcp_flags, eve.protocol),
    }

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with IP bytes derived from Suricata's frame byte counts."""
        return add_ip_byte_fields(table, glimpse, {"src": pl.col("netflow.bytes")})


class AwsFirewallLoader(TableLoader):
    """Read the flow logs of AWS Network Firewall, which has each EVE event under `event`."""

    title = "an AWS Network Firewall log"
    columns = (
        *(
            type(column)(column.name, FIREWALL_PREFIX + column.name)
            for column in (Identity("event_type"), *NETFLOW_COLUMNS)
        ),
        Label("label"),
    )
    signature = ("event.event_type", "event.flow_id", "event.netflow.pkts", "event.dest_ip")
    optional_keys = tuple(FIREWALL_PREFIX + column.name for column in NETFLOW_COLUMNS)
    flows_are = SuricataNetflowLoader.flows_are
    labels = ("label",)
    one_way = True
    common = {
        **SuricataNetflowLoader.common,
        "src_ip_bytes": Conversion(
            pl.col("netflow.bytes"),
            "AWS does not specify the layer of `netflow.bytes`; the counts are assumed to be IP "
            "bytes.",
        ),
    }
