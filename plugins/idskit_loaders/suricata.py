"""Loader for the flow events, and the application protocol events, in Suricata's EVE log."""

import re
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Glimpse,
    Identity,
    Label,
    Number,
    ReadOptions,
    Source,
    Table,
    Time,
    fold,
    limits,
    peek_source,
)
from idskit_loaders import eve
from idskit_loaders.link_overhead import add_ip_byte_fields
from idskit_loaders.suricata_netflow import SuricataNetflowLoader

FLOW_COLUMNS = (
    *eve.CONNECTION_COLUMNS,
    Time("flow.start"),
    Time("flow.end"),
    Number("flow.pkts_toserver"),
    Number("flow.pkts_toclient"),
    Number("flow.bytes_toserver"),  # frame bytes, including link-layer headers
    Number("flow.bytes_toclient"),
    Number("flow.age"),  # integer seconds
    Category("flow.state"),
    Category("tcp.tcp_flags"),  # hexadecimal; 00 where Suricata missed the handshake
)
# Any table may have `flow_id` and `dest_ip`, but not these.
DISTINCTIVE_COLUMN_NAMES = ("event_type", "flow.pkts_toserver", "netflow.pkts")
LATE_FLOWS_NOTE = (
    f"The first {limits.LOOKAHEAD_BYTES >> 20} MiB have no flow or netflow event, so only flow "
    "events are read. If the log has netflow events instead, split it before the first of them."
)

_EVENT_PATTERNS = {
    name: re.compile(rb'"event_type"\s*:\s*"%s"' % name.encode()) for name in ("flow", "netflow")
}


class SuricataLoader(eve.EveLoader):
    """Read the `flow` events of an EVE log, or its `netflow` events if it has only those."""

    columns = (Identity("event_type"), *FLOW_COLUMNS, Label("label"))
    optional_keys = tuple(column.name for column in FLOW_COLUMNS)
    flows_are = eve.event_type == "flow"  # alert events also have a `flow` object
    common = {
        **eve.map_common_fields("flow"),
        "src_packets": "flow.pkts_toserver",
        "dst_packets": "flow.pkts_toclient",
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns. Omitted keys count only in a distinctive log."""
        spec = replace(self.format_spec, optional_keys=())
        if not (reader := self.create_reader(source, spec)):
            return 0
        if set(map(fold, reader.column_names)).isdisjoint(map(fold, DISTINCTIVE_COLUMN_NAMES)):
            return len(spec.get_column_indices(reader.column_names))
        return super().claim(source, options)

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the `Table` of one event type, since a log with both has each flow twice."""
        event_type = self._detect_event_type(source)
        if event_type == "netflow":
            return SuricataNetflowLoader().open(source, options)
        table = super().open(source, options)
        if event_type is None:
            table.notes.append(LATE_FLOWS_NOTE)
        return table

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` with IP byte fields derived from Suricata's frame byte counts."""
        frame_bytes = {"src": pl.col("flow.bytes_toserver"), "dst": pl.col("flow.bytes_toclient")}
        return add_ip_byte_fields(table, glimpse, frame_bytes)

    def _detect_event_type(self, source: Source) -> str | None:
        """Return "flow" or "netflow", or None if neither is within `limits.LOOKAHEAD_BYTES`."""
        if _EVENT_PATTERNS["flow"].search(source.head):
            return "flow"
        if not (reader := self.create_reader(source, self.format_spec)):
            return "flow"
        folded_names = set(map(fold, reader.column_names))
        # Suricata writes a flow when it ends, so a busy log starts with other events.
        if reader.dialect == "JSON" and "eventtype" in folded_names:
            for text in peek_source(source):
                for name, pattern in _EVENT_PATTERNS.items():
                    if pattern.search(text):
                        return name
            if len(text) >= limits.LOOKAHEAD_BYTES:
                return None
        if fold("netflow.pkts") not in folded_names:
            return "flow"
        if "eventtype" not in folded_names:
            return "netflow"
        event_types = reader.read_preview(self.columns[:1]).select(eve.event_type).to_series()
        return "flow" if (event_types == "flow").any() else "netflow"
