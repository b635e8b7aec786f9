"""Detection of the CICFlowMeter version from a file's first rows, since headers are ambiguous."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from idskit.sdk.loaders import MIXED, Batch, Column, Table, can_compute, common, fold
from idskit_loaders.cicflowmeter.columns import (
    BULK_COLUMNS,
    FLAG_COLUMNS,
    HEADER_LENGTH_COLUMNS,
    SIZE_COLUMNS,
)

INDICATOR_NOISE_FRACTION = 0.02  # an indicator must match more than this fraction of the first rows
MIN_ROWS_FOR_NEGATIVE_EVIDENCE = 20
MIN_CONFLICTING_ROWS, MIN_CONFLICTING_FRACTION = 5, 0.0001
FORK_COLUMN_NAME = "Fwd RST Flags"  # only the corrected fork writes it

_forward_packets, _backward_packets = pl.col("Total Fwd Packets"), pl.col("Total Backward Packets")
_ack_count, _psh_count = pl.col("ACK Flag Count"), pl.col("PSH Flag Count")
_is_tcp = pl.col("Init_Win_bytes_forward") > 0

_IS_BELOW_MIN_FRAME_SIZE = pl.col("Min Packet Length") < 34
_HAS_FLAG_COUNTS = _ack_count > 1
_HAS_MEASURED_SUBFLOWS = pl.col("Subflow Fwd Packets") != _forward_packets
_HAS_NO_WINDOW = pl.col("Init_Win_bytes_forward") == -1  # later versions write 0
_LEGACY_FLAG_INDICATORS = (
    # A TCP flow with several packets in each direction must have more than one ACK.
    _is_tcp
    & (_forward_packets > 2)
    & (_backward_packets > 2)
    & (_ack_count <= 1)
    & (_ack_count + _psh_count > 0),
    # A SYN that is written as PSH, with at most 6 bytes of padding. A flow of one packet is a probe
    # with a real PSH, since legacy versions drop such flows.
    (_psh_count == 1)
    & (_ack_count == 0)
    & (pl.col("Max Packet Length") <= 6)
    & (_forward_packets + _backward_packets > 1),
)
_HAS_FRAME_SIZES_WITHOUT_FLAGS = (
    _is_tcp
    & (_backward_packets > 0)
    & ~_IS_BELOW_MIN_FRAME_SIZE
    & (_ack_count == 0)
    & (_psh_count == 0)
)
_HAS_IP_HEADER_LENGTHS = pl.col("Fwd Header Length") == 20 * _forward_packets
# For UDP, legacy Java versions write a window of -1, and current ones a header length of 8.
_IS_UDP_WITH_IP_HEADER_LENGTHS = (
    (pl.col("Protocol") == 17) & (pl.col("Init_Win_bytes_forward") == 0) & _HAS_IP_HEADER_LENGTHS
)


@dataclass(frozen=True)
class ExporterVersion:
    """A CICFlowMeter version, with the meanings of its version-dependent columns by name."""

    name: str
    meanings: dict[str, str]


def _define_version(name: str, *column_groups: tuple[Sequence[Column], str]) -> ExporterVersion:
    return ExporterVersion(
        name, {column.name: meaning for columns, meaning in column_groups for column in columns}
    )


# Models store the meanings below and compare them for equality, so they must not change.
_JAVA_MEANINGS = (SIZE_COLUMNS, "payload sizes"), (HEADER_LENGTH_COLUMNS, "transport headers")
JAVA_UNKNOWN_VERSION = _define_version("Java", *_JAVA_MEANINGS)
JAVA_LEGACY_VERSION = _define_version(
    "Java, up to 2018",
    *_JAVA_MEANINGS,
    (FLAG_COLUMNS, "the first packet's flags, under the wrong names"),
    (BULK_COLUMNS, "zeros and copies of the totals"),
)
JAVA_CURRENT_VERSION = _define_version(
    "Java, after 2018",
    *_JAVA_MEANINGS,
    (FLAG_COLUMNS, "flags counted over all packets"),
    (BULK_COLUMNS, "measured"),
)
PYTHON_PORT_VERSION = _define_version(
    "Python",
    (SIZE_COLUMNS, "sizes of whole frames"),
    (HEADER_LENGTH_COLUMNS, "IP headers"),
    (FLAG_COLUMNS, "the Python port's flags"),
    (BULK_COLUMNS, "the Python port's bulks"),
)
_PYTHON_PORT_INDICATORS = [
    (PYTHON_PORT_VERSION, _HAS_FRAME_SIZES_WITHOUT_FLAGS),
    (PYTHON_PORT_VERSION, _IS_UDP_WITH_IP_HEADER_LENGTHS),
]
# By version name: pairs of another version and an indicator of rows that only the other writes.
CONFLICT_INDICATORS = {
    JAVA_LEGACY_VERSION.name: [
        (JAVA_CURRENT_VERSION, _HAS_FLAG_COUNTS),
        (JAVA_CURRENT_VERSION, _HAS_MEASURED_SUBFLOWS),
        *_PYTHON_PORT_INDICATORS,
    ],
    JAVA_CURRENT_VERSION.name: [
        *((JAVA_LEGACY_VERSION, indicator) for indicator in _LEGACY_FLAG_INDICATORS),
        *_PYTHON_PORT_INDICATORS,
    ],
    PYTHON_PORT_VERSION.name: [(JAVA_UNKNOWN_VERSION, _IS_BELOW_MIN_FRAME_SIZE)],
}
INDICATOR_COLUMN_NAMES = {
    name
    for indicators in CONFLICT_INDICATORS.values()
    for _, indicator in indicators
    for name in indicator.meta.root_names()
}


def _compute_match_fraction(rows: pl.DataFrame, indicator: pl.Expr) -> float | None:
    """Return the fraction of `rows` that match, or None if there are none or a column is absent."""
    if rows.is_empty() or not can_compute(indicator, rows.columns):
        return None
    fraction: float | None = rows.select(indicator.mean()).item()
    return fraction


def detect_version(rows: pl.DataFrame, header_names: Sequence[str]) -> ExporterVersion:
    """Return the version that wrote `rows`, the first rows of a file with `header_names`."""

    def is_indicated(indicator: pl.Expr) -> bool:
        return (_compute_match_fraction(rows, indicator) or 0) > INDICATOR_NOISE_FRACTION

    has_python_names = "tot_fwd_pkts" in (name.strip().lower() for name in header_names)
    has_ip_header_lengths = _compute_match_fraction(rows, _HAS_IP_HEADER_LENGTHS) == 1
    has_packet_lengths = _compute_match_fraction(rows, _IS_BELOW_MIN_FRAME_SIZE) is not None
    has_frame_sizes = has_packet_lengths and not is_indicated(_IS_BELOW_MIN_FRAME_SIZE)
    # The absence of counterexamples is evidence only in a large enough sample.
    is_large_sample = len(rows) >= MIN_ROWS_FOR_NEGATIVE_EVIDENCE
    has_python_values = (
        has_frame_sizes
        and has_ip_header_lengths
        and (is_large_sample or is_indicated(_IS_UDP_WITH_IP_HEADER_LENGTHS))
    )
    if (has_python_names and not is_indicated(_IS_BELOW_MIN_FRAME_SIZE)) or has_python_values:
        return PYTHON_PORT_VERSION
    if is_indicated(_HAS_FLAG_COUNTS) or is_indicated(_HAS_MEASURED_SUBFLOWS):
        return JAVA_CURRENT_VERSION
    has_copied_subflows = is_large_sample and is_indicated(~_HAS_MEASURED_SUBFLOWS)
    if has_copied_subflows or any(map(is_indicated, _LEGACY_FLAG_INDICATORS)):
        return JAVA_LEGACY_VERSION
    if fold(FORK_COLUMN_NAME) in map(fold, header_names):
        return JAVA_CURRENT_VERSION
    return JAVA_LEGACY_VERSION if is_indicated(_HAS_NO_WINDOW) else JAVA_UNKNOWN_VERSION


def add_mixed_version_detection(table: Table, version: ExporterVersion) -> Table:
    """Return `table` with a `read` that counts the rows that `version` cannot have written.

    Concatenated files can contain such rows anywhere, so every batch is checked.
    """
    column_names = [column.name for column in table.columns]
    indicators = [
        (other_version, indicator)
        for other_version, indicator in CONFLICT_INDICATORS.get(version.name, ())
        if can_compute(indicator, column_names)
    ]
    indicator_columns = {
        name for _, indicator in indicators for name in indicator.meta.root_names()
    }

    def read_and_count_conflicts(requested_columns: Collection[str]) -> Iterator[Batch]:
        for batch in table.read({*requested_columns, *indicator_columns}):
            table.indicator_counts["rows"] += len(batch.frame)
            counts = batch.frame.select(
                indicator.sum().alias(str(index)) for index, (_, indicator) in enumerate(indicators)
            )
            for (other_version, _), count in zip(indicators, counts, strict=True):
                table.indicator_counts[other_version.name] += count.item()
            yield batch

    def check_conflict_counts() -> None:
        min_count = max(
            MIN_CONFLICTING_ROWS, MIN_CONFLICTING_FRACTION * table.indicator_counts["rows"]
        )
        versions_by_name = {other_version.name: other_version for other_version, _ in indicators}
        for other_version in versions_by_name.values():
            if table.indicator_counts[other_version.name] >= min_count:
                _mark_mixed_versions(table, version, other_version)

    return replace(table, read=read_and_count_conflicts, finalize_metadata=check_conflict_counts)


def _mark_mixed_versions(
    table: Table, version: ExporterVersion, other_version: ExporterVersion
) -> None:
    """Add a note, set differing meanings to MIXED, and drop the affected byte fields."""
    table.notes.append(
        f"The file mixes rows of two CICFlowMeter versions: {version.name}; and "
        f"{other_version.name}. Pass them as separate files."
    )
    differing_columns = [
        name
        for name, meaning in version.meanings.items()
        if other_version.meanings.get(name) != meaning
    ]
    table.meanings.update(dict.fromkeys(differing_columns, MIXED))
    if SIZE_COLUMNS[0].name in differing_columns:
        for name in (*common.IP_BYTE_FIELDS, *common.PAYLOAD_BYTE_FIELDS):
            table.common.pop(name, None)
