"""The Java builds of CICFlowMeter, and how each computes the columns in which they differ.

Models store these texts and compare them for equality, so they must not change. Differences that
`versions.py` already describes, such as the flag counts, are not repeated.
"""

from dataclasses import replace

from idskit.sdk.loaders import Build
from idskit_loaders.cicflowmeter import units, versions
from idskit_loaders.cicflowmeter.columns import (
    BULK_COLUMNS,
    DIRECTIONS,
    HEADER_LENGTH_COLUMNS,
    SIZE_COLUMNS,
)

HEADER_LENGTH_NAMES = tuple(column.name for column in HEADER_LENGTH_COLUMNS)
_SUBFLOW_NAMES = tuple(column.name for column in BULK_COLUMNS if "Subflow" in column.name)
_BULK_NAMES = tuple(column.name for column in BULK_COLUMNS if "Bulk" in column.name)
_LENGTH_NAMES = (
    *(column.name for column in SIZE_COLUMNS),
    *(f"Subflow {direction} Bytes" for direction in DIRECTIONS),
    "act_data_pkt_fwd",
)
_LENGTH_STATISTIC_NAMES = (
    *(f"Packet Length {statistic}" for statistic in ("Mean", "Std", "Variance")),
    "Average Packet Size",
)
_DIRECTED_FLAG_NAMES = tuple(
    f"{direction} {flag} Flags" for direction in DIRECTIONS for flag in ("PSH", "URG")
)
_FORWARD_WINDOW, _BACKWARD_WINDOW = "Init_Win_bytes_forward", "Init_Win_bytes_backward"
_UNPADDED = "payload lengths without Ethernet padding"


def _derive_build(base: Build, name: str, texts: dict[tuple[str, ...], str]) -> Build:
    """Return the build `name`, with the definitions of `base` except for the columns in `texts`."""
    changes = {column: text for columns, text in texts.items() for column in columns}
    return Build((name,), base.definitions | changes)


CSE_CIC_IDS2018 = _derive_build(
    Build(()),
    "cse-cic-ids2018",
    {
        _LENGTH_NAMES: _UNPADDED,
        HEADER_LENGTH_NAMES: "8 bytes a UDP header",
        ("Flow Packets/s",): "infinite at duration 0",
        ("Down/Up Ratio",): "rounded down",
        _DIRECTED_FLAG_NAMES: "of the flow's first packet",
        (_FORWARD_WINDOW,): "the first window, or -1",
        (_BACKWARD_WINDOW,): "the last backward window, or -1",
    },
)
CICIDS2017 = _derive_build(
    CSE_CIC_IDS2018, "cicids2017", {_LENGTH_NAMES: "payload lengths with Ethernet padding"}
)
V4 = _derive_build(
    CSE_CIC_IDS2018,
    "v4",
    {
        _BULK_NAMES: "both directions' bulks, written as backward",
        _SUBFLOW_NAMES: "totals per gap of over 1 s, rounded down",
        (_FORWARD_WINDOW,): "the first window, or 0",
        (_BACKWARD_WINDOW,): "the last backward window, or 0",
    },
)
CORRECTED = _derive_build(
    V4,
    "corrected",
    {
        _LENGTH_STATISTIC_NAMES: "with the first packet counted once",
        ("Flow Bytes/s", "Flow Packets/s"): "-1 at duration 0",
        ("Down/Up Ratio",): "not rounded",
        _DIRECTED_FLAG_NAMES: "counted over all packets",
        _BULK_NAMES: "each direction's bulks",
        _SUBFLOW_NAMES: "totals per gap of over 1 s",
        (_BACKWARD_WINDOW,): "the first backward window above 0",
        ("act_data_pkt_fwd",): "including the first packet",
        ("Total TCP Flow Time",): "absent",
    },
)
BUILDS = {build.names[0]: build for build in (CICIDS2017, CSE_CIC_IDS2018, V4, CORRECTED)}

# Two published data sets have columns that no available build reproduces.
CICIDS2017_DATA_SET = _derive_build(
    CICIDS2017, "cicids2017", {HEADER_LENGTH_NAMES: "20 bytes or more a UDP header"}
)
CORRECTED_DATA_SET = _derive_build(
    CORRECTED,
    "corrected",
    {
        _SUBFLOW_NAMES: "totals per packet, rounded down",
        (_BACKWARD_WINDOW,): V4.definitions[_BACKWARD_WINDOW],
        ("act_data_pkt_fwd",): V4.definitions["act_data_pkt_fwd"],
        ("Total TCP Flow Time",): "the duration of a TCP connection",
    },
)


def intersect_builds(first: Build, second: Build) -> Build:
    """Return the build of rows that either could have written, with their shared definitions."""
    return replace(
        first,
        names=tuple(dict.fromkeys(first.names + second.names)),
        definitions={
            name: text
            for name, text in first.definitions.items()
            if second.definitions.get(name) == text
        },
    )


def get_build_meanings(build_name: str) -> dict[str, str]:
    """Return the `Table.meanings` of the files that the build `build_name` writes."""
    is_legacy = BUILDS[build_name] in (CICIDS2017, CSE_CIC_IDS2018)
    version = versions.JAVA_LEGACY_VERSION if is_legacy else versions.JAVA_CURRENT_VERSION
    return version.meanings | dict.fromkeys(units.TIME_COLUMN_NAMES, "microseconds")
