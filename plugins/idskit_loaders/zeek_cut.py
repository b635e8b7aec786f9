"""Recognition of the conn.log columns that `zeek-cut` selected.

Without a header, each column gets a one-letter type from its values. A run of types is named only
if it has one reading, given that the originator's column precedes the responder's.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import polars as pl

from idskit.sdk.loaders import (
    Conversion,
    FormatSpec,
    Identity,
    Table,
    TableReader,
    Way,
    common,
    conversions,
    fold,
    limits,
)

SAMPLE_LINE_COUNT = 200
SAMPLE_BYTES = 1 << 15
SEPARATORS = "\t;|,"  # and otherwise a space
NULL_VALUES = {"-", "", "(empty)"}
COMMON_SERVER_PORTS = {"21", "22", "23", "25", "53", "80", "123", "137", "443", "445", "3389"}
FULL_FIELD_COUNT = 20  # any columns after these are those of a site's own scripts
LABEL_WORDS = {"benign", "malicious", "normal", "attack", "background", "unknown"}
# Columns that Zeek's optional scripts add to conn.log, and Zed's name of the log.
UNUSED_COLUMN_NAMES = (
    "vlan",
    "inner_vlan",
    "orig_l2_addr",
    "resp_l2_addr",
    "community_id",
    "_path",
)
CONN_ONLY_COLUMN_NAMES = {"conn_state", "orig_bytes", "resp_bytes"}  # quic.log has `history`
AMBIGUITY_HINT = (
    "a table without a header, as zeek-cut writes, and its values do not show which column is "
    "which. Run zeek-cut again with -m or -c, or add a first line of column names"
)
MIN_MATCH_FRACTION = 0.85  # of a column's values, since a few may be corrupt
MIN_TREND_VALUE_COUNT = 20
UDP_PORTS = [53.0, 67.0, 68.0, 123.0, 137.0, 138.0, 161.0, 500.0, 514.0, 1900.0, 5353.0, 5355.0]
PACKET_ASSUMPTION = "The log has no packet counts. Analyzers infer replies from {}."

_state, _history = pl.col("conn_state").str.to_uppercase(), pl.col("history")


def _estimate_packets(unanswered_count: float) -> list[Way]:
    """Return estimates of one endpoint's packets: the fewest with which a flow has its outcome."""
    outcomes = {
        "conn_state": (_state.is_in(["S0", "SH", "RSTOS0"]), _state == "REJ"),
        "history": (~_history.str.contains("[a-z]"), ~_history.str.contains("[Dd]")),
    }
    return [
        Conversion(
            pl.when(is_unanswered).then(unanswered_count).when(is_empty).then(1.0).otherwise(3.0),
            PACKET_ASSUMPTION.format(name),
        )
        for name, (is_unanswered, is_empty) in outcomes.items()
    ]


ESTIMATES: dict[str, Way | list[Way]] = {
    "protocol": Conversion(
        pl.when(pl.col("id.resp_p").is_in(UDP_PORTS)).then(17.0).otherwise(6.0),
        "The log has no proto column. Analyzers assume UDP for DNS, NTP and other usual UDP ports, "
        "and otherwise TCP.",
    ),
    "src_packets": _estimate_packets(1.0),
    "dst_packets": _estimate_packets(0.0),
}

_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}|[0-9a-f]*(:[0-9a-f.]*){2,7}(?<!^\d\d:\d\d:\d\d)"
_ADDRESS_PAIR = re.compile(r"(?:(?:\d\.\d{1,3}\.\d{1,3}\.\d|::|:[0-9a-f]{4}:).*?){2}")
_PATTERNS_BY_TYPE = {  # the first that matches most non-null values is the column's type
    "T": r"\d{9,10}[.,]\d+|\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*",  # `ts`, or with -d or -u a date
    "N": r"\d+(\.0)?",
    "D": r"\d+([.,]\d+)?([eE][-+]\d+)?",  # `duration`
    "A": _ADDRESS,
    "P": r"(?i)tcp|udp|icmp|unknown_transport",
    "B": r"T|F",
    "C": r"S[0-3F]|REJ|RST[OR]|RSTOS0|RSTRH|SHR?|OTH",
    "H": r"[\^SHADFRCGTWIQXshadfrcgtwiqx]+",
    "U": r"C\w{5,20}",
    "S": r"-?[a-z][a-z0-9_]*(,-?[a-z][a-z0-9_]*)*",  # `service`
}
# K is N with mostly server ports, M is N with nulls, and "-" has only nulls. The first match wins.
_NAMES_BY_RUN = {
    "A[NK]A[NK]": ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"),
    "AAN(K|N(?=P))": ("id.orig_h", "id.resp_h", "id.orig_p", "id.resp_p"),
    "AA(K|N(?=P))": ("id.orig_h", "id.resp_h", "id.resp_p"),
    "AA": ("id.orig_h", "id.resp_h"),
    "P[S-][D-][NKM-]{2}(?=C)": ("proto", "service", "duration", "orig_bytes", "resp_bytes"),
    "D[NKM]{2}(?=C)": ("duration", "orig_bytes", "resp_bytes"),
    "MM": ("orig_bytes", "resp_bytes"),  # no other counts can be null
    "(?<=[NKM-]{2}C)[B-]{2}[NK](?=[H-])": ("local_orig", "local_resp", "missed_bytes"),
    "(?<=[NKM-]{2}C)[B-][NK](?=[H-])": ("local_orig", "missed_bytes"),  # before Bro 2.4
    "(?<=[B-][NK])[H-][NK]{4}": (
        "history", "orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes",
    ),
    "T": ("ts",),
    "U": ("uid",),
    "P": ("proto",),
    "K": ("id.resp_p",),
    "(?<=[PK])S": ("service",),
    "D": ("duration",),
    "C": ("conn_state",),
    "H": ("history",),
    "-": ("",),
}  # fmt: skip
_RUN = re.compile("|".join(f"(?P<run{index}>{run})" for index, run in enumerate(_NAMES_BY_RUN)))


def detect_column_types(head: bytes) -> str:
    """Return a type for each column of `head`, or "" unless it looks like a cut of a Zeek log."""
    lines = head[:SAMPLE_BYTES].decode("utf-8-sig", errors="replace").splitlines()
    lines = lines[:-1] if len(head) > SAMPLE_BYTES else lines
    titles = list(
        takewhile(lambda line: not _ADDRESS_PAIR.search(line), lines[: limits.TITLE_LINES])
    )
    records = lines[len(titles) : len(titles) + SAMPLE_LINE_COUNT]
    if not records or "{" in records[0] or not _ADDRESS_PAIR.search(records[0]):
        return ""
    separator = next((mark for mark in SEPARATORS if mark in records[0]), " ")
    rows = [
        [cell.strip(' "') for cell in line.split(separator)]
        for line in records
        if line.strip() and line[0] != "#"
    ] or [[]]
    title_field_counts = (len(list(filter(None, line.split(separator)))) for line in titles)
    if max(title_field_counts, default=0) >= len(rows[0]):  # the file has a header
        return ""
    ((field_count, _),) = Counter(map(len, rows)).most_common(1)
    columns = zip(*(row for row in rows if len(row) == field_count), strict=True)
    types = "".join(map(_detect_type, columns))
    is_zeek_like = separator == "\t" or not set(types).isdisjoint("PUC")
    return types if is_zeek_like and types.count("A") >= 2 else ""


def infer_column_names(types: str) -> tuple[str, ...] | None:
    """Return the conn.log name of each of `types`, or None if any column is ambiguous."""
    names: list[str] = []
    runs = list(_NAMES_BY_RUN.values())
    while len(names) < len(types):
        if len(names) >= FULL_FIELD_COUNT - 1 and "resp_ip_bytes" in names:
            return (*names, *[""] * (len(types) - len(names)))
        if not (match := _RUN.match(types, len(names))) or not match.lastgroup:
            return None
        names += runs[int(match.lastgroup.removeprefix("run"))]
    has_repeats = len(set(names) - {""}) < sum(map(bool, names))
    return None if has_repeats or "id.orig_h" not in names else tuple(names)


def confirm_extra_columns(reader: TableReader, names: Sequence[str]) -> list[str]:
    """Return `names`, with "" for each optional column that the first values contradict."""
    rows = reader.read_preview([Identity(name) for name in ("proto", *names)])
    confirmed_names: set[str] = set()
    if "ip_proto" in names:
        name, number = pl.col("proto").cast(pl.String), pl.col("ip_proto")
        is_equal = common.protocol_number(name) == number.cast(pl.Float64, strict=False)
        matches = rows.filter(name.is_in(["tcp", "udp"])).select(is_equal).to_series()
        if matches.fill_null(False).all():
            confirmed_names.add("ip_proto")
    if "label" in names and LABEL_WORDS & {fold(str(label)) for label in rows["label"].unique()}:
        confirmed_names |= {"label", "detailedlabel"}
    return [name if name in confirmed_names else "" for name in names]


def is_conn_selection(head: bytes, spec: FormatSpec, names: Sequence[str]) -> bool:
    """Return whether the header `names`, with both addresses, is from conn.log and no other log."""
    if path := re.search(rb'(?m)^#path\W\w+|"_path": ?"\w+', head[:SAMPLE_BYTES]):
        return b"conn" in path[0]
    present_names = spec.get_column_indices(names).keys()
    used_names = set(map(fold, names)) - {"", *map(fold, UNUSED_COLUMN_NAMES)}
    # Other logs have more columns of their own, and few of them have a duration.
    max_unknown_count = len(present_names) // 3 if "duration" in present_names else 0
    has_known_columns = len(used_names) - len(present_names) <= max_unknown_count
    return has_known_columns or bool(present_names & CONN_ONLY_COLUMN_NAMES)


def add_estimates(table: Table) -> None:
    """Add to `table` estimates of the absent fields by which analyzers recognize failed flows."""
    column_names = [column.name for column in table.columns]
    for name, conversion in conversions(ESTIMATES, column_names).items():
        if name not in table.common:
            table.common[f"estimated_{name}"] = Conversion(conversion.value)
            table.notes.extend({conversion.assumption} - {"", *table.notes})


def _is_mostly_increasing(values: Sequence[str]) -> bool:
    """Return whether `values` correlate with their positions, as the times in a log do."""
    numbers = pl.Series("number", values).cast(pl.Float64, strict=False).drop_nulls().to_frame()
    correlation = pl.corr(pl.col("number"), pl.int_range(pl.len()), method="spearman")
    return len(numbers) >= MIN_TREND_VALUE_COUNT and numbers.select(correlation > 0.5).item()


def _detect_type(cells: Sequence[str]) -> str:
    if not (values := [cell for cell in cells if cell not in NULL_VALUES]):
        return "-"
    for column_type, pattern in _PATTERNS_BY_TYPE.items():
        match_count = sum(bool(re.fullmatch(pattern, value)) for value in values)
        if match_count >= MIN_MATCH_FRACTION * len(values):
            if column_type == "D" and len(values) == len(cells) and _is_mostly_increasing(values):
                return "?"  # sorted durations, or the times of a sensor whose clock started in 1970
            if column_type != "N":
                return column_type
            if not NULL_VALUES.isdisjoint(cells):
                return "M"
            return (
                "K" if 2 * sum(map(COMMON_SERVER_PORTS.__contains__, cells)) > len(cells) else "N"
            )
    return "?"
