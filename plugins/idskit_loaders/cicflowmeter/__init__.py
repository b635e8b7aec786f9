"""Loader for every CICFlowMeter version, and for the data sets generated with it."""

import re
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import (
    Build,
    Conversion,
    Glimpse,
    ReadOptions,
    Source,
    Table,
    TableLoader,
    TrainingSummary,
    common,
    conversions,
)
from idskit_loaders.cicflowmeter import build_detection, encodings, export, units, versions
from idskit_loaders.cicflowmeter.builds import BUILDS
from idskit_loaders.cicflowmeter.builds import get_build_meanings as get_build_meanings
from idskit_loaders.cicflowmeter.columns import COLUMNS, DURATION_COLUMN
from idskit_loaders.link_overhead import add_ip_byte_fields

BYTE_COUNT_BY_ENDPOINT = {
    "src": pl.col("Total Length of Fwd Packets"),
    "dst": pl.col("Total Length of Bwd Packets"),
}
PAYLOAD_ASSUMPTION = (
    "CICFlowMeter's payload bytes can include Ethernet padding, and its flow timeout is 120 s."
)
TWELVE_HOUR_TIMESTAMP_PATTERN = r"^\d\d?/\d\d?/\d+ (0?\d|1[0-2]):[\d:]+$"

_protocol = pl.col("Protocol")
_icmp_type = pl.col("ICMP Type")  # -1 if there is none
_destination_port = pl.col("Destination Port")


class CicLoader(TableLoader):
    """Read CICFlowMeter output, including CICIDS2017 and CSE-CIC-IDS2018."""

    title = "a CICFlowMeter file"
    columns = COLUMNS
    signature = ("Flow Duration", "Flow IAT Mean", "Fwd IAT Mean", "Flow IAT Max", "Down/Up Ratio")
    labels = ("Label",)
    builds = BUILDS
    usual_date_order = "dmy"
    skips = {"ARP, which CICFlowMeter reads as IP": pl.col("Source IP") == "8.6.0.1"}
    synonyms = (
        ("Bot", "Botnet", "Botnet Ares"),
        ("DoS GoldenEye", "DoS attacks-GoldenEye"),
        ("DoS Hulk", "DoS attacks-Hulk"),
        ("DoS Slowhttptest", "DoS attacks-SlowHTTPTest"),
        ("DoS slowloris", "DoS attacks-Slowloris"),
        ("FTP-Patator", "FTP-BruteForce"),
        ("SSH-Patator", "SSH-Bruteforce"),
        ("Infiltration", "Infilteration"),
        ("Web Attack - Brute Force", "Brute Force -Web"),
        ("Web Attack - XSS", "Brute Force -XSS"),
        ("Web Attack - Sql Injection", "SQL Injection"),
    )
    common = {
        "id": "Flow ID",
        "start": "Timestamp",
        "src": "Source IP",
        "sport": common.port(pl.col("Source Port"), _protocol),
        "dst": "Destination IP",
        "dport": [common.port(_destination_port, _protocol), _destination_port],
        "protocol": _protocol,
        # CICFlowMeter writes negative durations for out-of-order packets.
        "duration": pl.col(DURATION_COLUMN.name).abs() / units.MICROSECONDS_PER_SECOND,
        "src_packets": "Total Fwd Packets",
        "dst_packets": "Total Backward Packets",
        "icmp": common.icmp(
            pl.when(_icmp_type >= 0).then(_icmp_type * 256 + pl.col("ICMP Code")), _protocol
        ),
    }

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return the number of declared columns in `source`, or 0 if its format differs.

        Other flow meters share some column names. Such a file has fewer than half of
        CICFlowMeter's columns, and they are fewer than half of its own.
        """
        if not (reader := self.create_reader(source, self.format_spec)):
            return 0
        match_count = len(self.format_spec.get_column_indices(reader.column_names))
        column_count = min(sum(map(bool, reader.column_names)), len(COLUMNS))
        return match_count if 2 * match_count >= column_count else 0

    def mend(self, text: bytes) -> bytes:
        """Return `text` with AM and PM markers in a Windows code page converted to UTF-8."""
        return text if text.isascii() else encodings.transcode_markers(text)

    def infer_build(self, summary: TrainingSummary) -> Build | None:
        """Return the build of a stored model's training files, if `summary` determines it."""
        return build_detection.infer_stored_build(summary)

    def get_export_columns(self, variant: str) -> dict[str, pl.Expr]:
        """Return the columns that build `variant` writes, by their names in its header."""
        return export.build_export_columns(variant)

    def classify(self, label: str) -> str | None:
        """Return the normalized class name of `label`, or None if the row is unlabeled."""
        # "CIC" is one version's placeholder label. An "Attempted" flow has no malicious payload,
        # so it is neither benign nor an attack.
        if label == "CIC" or label.lower().endswith("attempted"):
            return None
        # Web attack labels contain the dash 0x96, which copies of the data re-encode differently.
        return re.sub(r"(?i)^web attack[^a-z]*", "Web Attack - ", label)

    def refine(self, table: Table, glimpse: Glimpse) -> Table:
        """Return `table` adapted to the exporter version and time unit detected in `glimpse`."""
        first_rows = glimpse.rows(
            {"Timestamp", "Label"}
            | versions.INDICATOR_COLUMN_NAMES
            | units.INDICATOR_COLUMN_NAMES
            | build_detection.INDICATOR_COLUMN_NAMES
        )
        version = versions.detect_version(first_rows, glimpse.names)
        table = replace(table, dialect=f"{version.name}; {table.dialect}")
        table.meanings.update(version.meanings)
        if len(first_rows) and _has_twelve_hour_timestamps(first_rows):
            table.notes.append(
                "Timestamps appear to use a 12-hour clock without AM or PM, so each may be "
                "12 hours early."
            )
        if version is versions.PYTHON_PORT_VERSION:
            table = add_ip_byte_fields(table, glimpse, BYTE_COUNT_BY_ENDPOINT)
        else:
            payload_fields = {
                f"{endpoint}_payload_bytes": Conversion(byte_count, PAYLOAD_ASSUMPTION)
                for endpoint, byte_count in BYTE_COUNT_BY_ENDPOINT.items()
            }
            column_names = [column.name for column in table.columns]
            table.common.update(conversions(payload_fields, column_names))
        table = units.add_microsecond_conversion(table, first_rows)
        table = build_detection.add_build_detection(table, version, first_rows, glimpse.names)
        return versions.add_mixed_version_detection(table, version)


def _has_twelve_hour_timestamps(rows: pl.DataFrame) -> bool:
    return (
        "Timestamp" in rows
        and rows["Timestamp"].cast(pl.String).str.contains(TWELVE_HOUR_TIMESTAMP_PATTERN).all()
    )
