"""Detection of the Java build from a file's rows, header and labels, or from a model's record."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import MIXED, Batch, Build, Table, TrainingSummary, can_compute, fold
from idskit_loaders.cicflowmeter import builds, versions
from idskit_loaders.cicflowmeter.versions import ExporterVersion

# Of two opposite indicators, one counts only above this fraction of their matches.
NOISE_FRACTION = versions.INDICATOR_NOISE_FRACTION
PADDED_LENGTH = 6  # an empty segment with 20-byte IP and TCP headers, in a 60-byte frame
UDP_HEADER_LENGTH, MIN_TCP_HEADER_LENGTH = 8, 20
# Class names that only one published data set has, after `fold`.
LABEL_PATTERNS = {
    "2017 labels": r"patator|heartbleed|^webattack|^dos(hulk|goldeneye|slowloris|slowhttptest)",
    "2018 labels": r"^d?dosattack.*(hulk|goldeneye|slow|loic|hoic)|^bruteforce(web|xss)|infilter",
}
LATEST_FORK_COLUMN_NAMES = ("Bwd Act Data Pkts", "Total Connection Flow Time")
STORED_HEADER_CAVEAT = (
    "The model uses CICIDS2017's header lengths, which no build reproduces for UDP. Its verdicts "
    "on UDP flows may differ from those on that data set. Retrain it to leave those columns out."
)


def _has_min_tcp_length(length: int, header_length: int = MIN_TCP_HEADER_LENGTH) -> pl.Expr:
    """Return whether a direction has only TCP headers of `header_length`, and minimum `length`."""
    packet_counts = {"Fwd": pl.col("Total Fwd Packets"), "Bwd": pl.col("Total Backward Packets")}
    return (pl.col("Init_Win_bytes_forward") >= 0) & pl.any_horizontal(
        (pl.col(f"{direction} Packet Length Min") == length)
        & (pl.col(f"{direction} Header Length") == header_length * packet_count)
        & (packet_count > 0)
        for direction, packet_count in packet_counts.items()
    )


_is_udp = (pl.col("Init_Win_bytes_forward") == -1) & (pl.col("Max Packet Length") > 0)
_min_header_length = pl.col("min_seg_size_forward")
# v4 counts the first packet twice, so this ratio is n / (n + 1) for n packets. The fork has 1.
_mean_ratio = pl.col("Packet Length Mean") / pl.col("Average Packet Size")
_is_ratio_measurable = (pl.col("Total Fwd Packets") + pl.col("Total Backward Packets") <= 20) & (
    pl.col("Average Packet Size") >= 25  # so that values rounded to integers still differ
)
INDICATORS_BY_VERSION = {
    versions.JAVA_LEGACY_VERSION.name: {
        # A SYN or SYN-ACK with only the 4-byte MSS option is padded too.
        "padded": _has_min_tcp_length(PADDED_LENGTH)
        | _has_min_tcp_length(PADDED_LENGTH - 4, MIN_TCP_HEADER_LENGTH + 4),
        "unpadded": _has_min_tcp_length(0),
        "long UDP header": _is_udp & (_min_header_length >= MIN_TCP_HEADER_LENGTH),
        "true UDP header": _is_udp & (_min_header_length == UDP_HEADER_LENGTH),
    },
    versions.JAVA_CURRENT_VERSION.name: {
        "counted once": _is_ratio_measurable & _mean_ratio.is_between(0.995, 1.005),
        "counted twice": _is_ratio_measurable & (_mean_ratio < 0.995),
    },
}
INDICATOR_COLUMN_NAMES = {
    name
    for indicators in INDICATORS_BY_VERSION.values()
    for indicator in indicators.values()
    for name in indicator.meta.root_names()
}


def add_build_detection(
    table: Table, version: ExporterVersion, first_rows: pl.DataFrame, header_names: Sequence[str]
) -> Table:
    """Return `table` with a `get_build`, and a `read` that counts the indicators of each build.

    Every batch is checked, because the first rows of a sorted file may have no indicator.
    """
    if version.name not in INDICATORS_BY_VERSION:
        return table
    indicators = _select_indicators(version, [column.name for column in table.columns])
    indicator_columns = {name for rule in indicators.values() for name in rule.meta.root_names()}
    labels = first_rows["Label"].cast(pl.String).drop_nulls() if "Label" in first_rows else ()
    head_counts = _count_indicators(first_rows, indicators) + _count_label_matches(set(labels))
    folded_names = set(map(fold, header_names))

    def read_and_count_indicators(requested_columns: Collection[str]) -> Iterator[Batch]:
        for batch in table.read({*requested_columns, *indicator_columns}):
            table.indicator_counts.update(_count_indicators(batch.frame, indicators))
            yield batch

    def get_build() -> Build | None:
        counts = head_counts | table.indicator_counts
        if version is versions.JAVA_CURRENT_VERSION:
            return _select_current_build(counts, folded_names)
        # Both data sets were published without addresses, unlike any build's own output.
        if "flowid" not in folded_names and "srcip" not in folded_names:
            counts["2017 header"] = "initwinbytesforward" in folded_names
            counts["2018 header"] = "initfwdwinbyts" in folded_names
        return _select_legacy_build(counts)

    return replace(table, read=read_and_count_indicators, get_build=get_build)


def infer_stored_build(summary: TrainingSummary) -> Build | None:
    """Return the build that `summary` determines, or None if it shows none or several."""
    version_names = {dialect.partition(";")[0] for dialect in summary.dialects}
    version_names.discard(versions.JAVA_UNKNOWN_VERSION.name)
    rows, quantiles = pl.DataFrame(summary.benign_rows), summary.quantiles
    if version_names == {versions.JAVA_CURRENT_VERSION.name}:
        indicators = _select_indicators(versions.JAVA_CURRENT_VERSION, rows.columns)
        counts = _count_indicators(rows, indicators)
        if not (+counts or versions.FORK_COLUMN_NAME in rows):
            return None  # the fork's columns may have been excluded
        # The latest fork's own columns were ignored. The data set's subflows have 0 or 1 packets.
        is_latest_fork = any(LATEST_FORK_COLUMN_NAMES[0] in note for note in summary.notes) or (
            max(quantiles.get("Subflow Fwd Packets", [0])) > 1
        )
        names = [*rows.columns, *LATEST_FORK_COLUMN_NAMES * is_latest_fork]
        build = _select_current_build(counts, set(map(fold, names)))
    elif version_names == {versions.JAVA_LEGACY_VERSION.name}:
        indicators = _select_indicators(versions.JAVA_LEGACY_VERSION, rows.columns)
        counts = _count_indicators(rows, indicators) + _count_label_matches(summary.attack_types)
        counts["true UDP header"] += UDP_HEADER_LENGTH in quantiles.get("min_seg_size_forward", ())
        counts["padded"] += any(
            PADDED_LENGTH in quantiles.get(f"{direction} Packet Length Min", ())
            for direction in ("Fwd", "Bwd")
        )
        if (counts["2018 labels"] and (counts["padded"] or counts["2017 labels"])) or (
            counts["2017 labels"] and counts["true UDP header"]
        ):
            return None
        build = _select_legacy_build(counts)
    else:
        return None
    if build.names[1:]:
        return None
    if build == builds.CICIDS2017_DATA_SET and set(builds.HEADER_LENGTH_NAMES) & set(rows.columns):
        build = replace(
            builds.intersect_builds(build, builds.CICIDS2017), caveat=STORED_HEADER_CAVEAT
        )
    return replace(build, is_certain=False)


def _select_legacy_build(counts: Counter[str]) -> Build:
    has_long_header, has_true_header = _test_opposites(counts, "long UDP header", "true UDP header")
    is_padded, is_unpadded = _test_opposites(counts, "padded", "unpadded")
    if has_long_header and has_true_header:
        return _mix_builds(builds.CICIDS2017_DATA_SET, builds.CSE_CIC_IDS2018)
    # Some days of CICIDS2017 were metered without padding, so lengths alone would misplace them.
    has_2017_names = counts["2017 labels"] or (counts["2017 header"] and not counts["2018 labels"])
    if has_long_header or (has_2017_names and not has_true_header):
        return builds.CICIDS2017_DATA_SET
    if is_padded:
        if has_true_header:
            return builds.CICIDS2017
        return builds.intersect_builds(builds.CICIDS2017, builds.CICIDS2017_DATA_SET)
    if counts["2018 labels"] or counts["2018 header"]:
        return builds.CSE_CIC_IDS2018
    if is_unpadded:  # cicids2017 writes the same for frames that were captured before padding
        return replace(builds.CSE_CIC_IDS2018, is_certain=False)
    either = builds.intersect_builds(builds.CSE_CIC_IDS2018, builds.CICIDS2017)
    return (
        either if has_true_header else builds.intersect_builds(either, builds.CICIDS2017_DATA_SET)
    )


def _select_current_build(counts: Counter[str], folded_names: set[str]) -> Build:
    is_counted_once, is_counted_twice = _test_opposites(counts, "counted once", "counted twice")
    is_latest_fork = not folded_names.isdisjoint(map(fold, LATEST_FORK_COLUMN_NAMES))
    fork = builds.CORRECTED if is_latest_fork else builds.CORRECTED_DATA_SET
    if is_counted_once and is_counted_twice:
        return _mix_builds(fork, builds.V4)
    return fork if is_counted_once or fold(versions.FORK_COLUMN_NAME) in folded_names else builds.V4


def _mix_builds(first: Build, second: Build) -> Build:
    """Return the build of a file that concatenates rows of both builds."""
    shared = builds.intersect_builds(first, second)
    return replace(shared, definitions=dict.fromkeys(first.definitions, MIXED) | shared.definitions)


def _test_opposites(counts: Counter[str], first: str, second: str) -> tuple[bool, bool]:
    """Return whether each of two opposite indicators matches more rows than noise would."""
    noise_count = NOISE_FRACTION * (counts[first] + counts[second])
    return counts[first] > noise_count, counts[second] > noise_count


def _select_indicators(version: ExporterVersion, names: Collection[str]) -> dict[str, pl.Expr]:
    indicators = INDICATORS_BY_VERSION[version.name]
    return {name: rule for name, rule in indicators.items() if can_compute(rule, names)}


def _count_indicators(rows: pl.DataFrame, indicators: dict[str, pl.Expr]) -> Counter[str]:
    if not indicators:
        return Counter()
    sums = rows.select(rule.sum().alias(name) for name, rule in indicators.items())
    return Counter(sums.row(0, named=True))


def _count_label_matches(labels: Iterable[str]) -> Counter[str]:
    return Counter(
        name
        for label in labels
        for name, pattern in LABEL_PATTERNS.items()
        if re.search(pattern, fold(label))
    )
