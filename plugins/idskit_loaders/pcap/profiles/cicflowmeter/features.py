"""CICFlowMeter's feature columns, computed from the state of flows that have ended."""

import numpy as np

from idskit_loaders.pcap.arrays import Array, ColumnArrays
from idskit_loaders.pcap.container import SECOND
from idskit_loaders.pcap.decode import ICMP, TCP, UDP
from idskit_loaders.pcap.profiles.cicflowmeter.builds import JavaBuild
from idskit_loaders.pcap.profiles.cicflowmeter.state import BACKWARD, FLAG_NAMES, FORWARD

DIRECTIONS = {"Fwd": FORWARD, "Bwd": BACKWARD}
FLAG_BY_COLUMN = {name: name for name in FLAG_NAMES if name != "CWR"} | {"CWE": "CWR"}
# The legacy code writes the counts in the iteration order of a HashMap.
LEGACY_FLAG_BY_COLUMN = {
    "FIN": "RST", "SYN": "PSH", "RST": "ECE", "PSH": "SYN",
    "ACK": "ACK", "URG": "FIN", "CWE": "URG", "ECE": "CWR",
}  # fmt: skip


def compute_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    """Return every numeric column that `build` writes, except the ports and the protocol."""
    features = (
        _compute_length_features(flows, build)
        | _compute_time_features(flows, build)
        | _compute_flag_features(flows, build)
        | _compute_bulk_features(flows, build)
        | _compute_header_features(flows, build)
    )
    return features | _compute_corrected_features(flows) if build.is_corrected else features


def _divide(dividends: Array, divisors: Array, *, truncate: bool = False) -> Array:
    """Return the quotients, with 0 where a divisor is 0."""
    quotients: Array = dividends / np.where(divisors == 0, np.inf, divisors) + 0.0  # never -0.0
    return np.trunc(quotients) if truncate else quotients


def _summarize(flows: ColumnArrays, name: str) -> ColumnArrays:
    """Return the statistics `name`. Those of no values are 0, and so is the Std of one value."""
    counts = flows[f"{name}_count"]
    return {
        "Mean": flows[f"{name}_sum"] / np.maximum(counts, 1),
        "Std": np.sqrt(flows[f"{name}_squares"] / np.maximum(counts - 1, 1)),
        "Max": np.where(counts > 0, flows[f"{name}_max"], 0),
        "Min": np.where(counts > 0, flows[f"{name}_min"], 0),
    }


def _compute_length_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    counts, sums = flows["length_count"].T, flows["length_sum"].T
    lengths = _summarize(flows, "length")
    features = {
        "Total Fwd Packets": counts[FORWARD],
        "Total Backward Packets": counts[BACKWARD],
        "Down/Up Ratio": _divide(
            counts[BACKWARD], counts[FORWARD], truncate=not build.is_corrected
        ),
        "Min Packet Length": np.minimum(*flows["length_min"].T),
        "Max Packet Length": np.maximum(*flows["length_max"].T),
    }
    for label, direction in DIRECTIONS.items():
        features[f"Total Length of {label} Packets"] = sums[direction]
        for statistic, values in lengths.items():
            features[f"{label} Packet Length {statistic}"] = values[:, direction]
        features[f"Avg {label} Segment Size"] = lengths["Mean"][:, direction]
        for unit, totals in (("Packets", counts[direction]), ("Bytes", sums[direction])):
            features[f"Subflow {label} {unit}"] = (
                totals
                if build.is_legacy
                else _divide(totals, flows["subflow_count"], truncate=not build.is_corrected)
            )

    # Only the corrected build counts the first packet once.
    extra_count = int(not build.is_corrected)
    packet_counts = counts[FORWARD] + counts[BACKWARD]
    totals = sums[FORWARD] + sums[BACKWARD] + extra_count * flows["first_length"]
    means = totals / (packet_counts + extra_count)
    squares = extra_count * (flows["first_length"] - means) ** 2
    for direction in DIRECTIONS.values():
        squares += flows["length_squares"][:, direction]
        squares += counts[direction] * (lengths["Mean"][:, direction] - means) ** 2
    variances = squares / np.maximum(packet_counts + extra_count - 1, 1)
    return features | {
        "Packet Length Mean": means,
        "Packet Length Std": np.sqrt(variances),
        "Packet Length Variance": variances,
        "Average Packet Size": totals / packet_counts,
    }


def _compute_time_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    durations = flows["end"] - flows["start"]
    seconds = durations / SECOND
    features = {"Flow Duration": durations}
    for unit, totals in (("Bytes", flows["length_sum"]), ("Packets", flows["length_count"])):
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = np.add(*totals.T) / seconds
        features[f"Flow {unit}/s"] = (
            np.where(durations == 0, -1, rates) if build.is_corrected else rates
        )
    for label, name in (("Flow IAT", "gap"), ("Active", "active"), ("Idle", "idle")):
        features |= {f"{label} {key}": values for key, values in _summarize(flows, name).items()}
    gaps = _summarize(flows, "direction_gap") | {"Total": flows["direction_gap_sum"]}
    for label, direction in DIRECTIONS.items():
        features |= {f"{label} IAT {key}": values[:, direction] for key, values in gaps.items()}
        features[f"{label} Packets/s"] = _divide(
            flows["length_count"][:, direction], np.maximum(seconds, 0)
        )
    return features


def _compute_flag_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    def count_first_flags(flag: str) -> Array:
        return flows["first_flags"] >> FLAG_NAMES.index(flag) & 1

    def count_flags(flag: str, direction: int) -> Array:
        return flows["flag_counts"][:, direction * len(FLAG_NAMES) + FLAG_NAMES.index(flag)]

    features = {
        f"{column} Flag Count": count_first_flags(LEGACY_FLAG_BY_COLUMN[column])
        if build.is_legacy
        else count_flags(flag, FORWARD) + count_flags(flag, BACKWARD)
        for column, flag in FLAG_BY_COLUMN.items()
    }
    if build.is_corrected:
        return features | {
            f"{label} {flag} Flags": count_flags(flag, direction)
            for flag in ("PSH", "URG", "RST")
            for label, direction in DIRECTIONS.items()
        }
    for flag in ("PSH", "URG"):
        features[f"Fwd {flag} Flags"] = count_first_flags(flag)
        features[f"Bwd {flag} Flags"] = np.zeros(len(flows["start"]))
    return features


def _compute_bulk_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    if build.is_legacy:
        zeros = np.zeros((len(flows["start"]), 2))
        averages = dict.fromkeys(("Bytes/Bulk", "Packets/Bulk", "Bulk Rate"), zeros)
    else:
        averages = {
            name: _divide(totals, divisors, truncate=not build.is_corrected)
            for name, totals, divisors in (
                ("Bytes/Bulk", flows["bulk_bytes"], flows["bulk_count"]),
                ("Packets/Bulk", flows["bulk_packets"], flows["bulk_count"]),
                ("Bulk Rate", flows["bulk_bytes"], flows["bulk_duration"] / SECOND),
            )
        }
    return {
        f"{label} Avg {name}": values[:, direction]
        for name, values in averages.items()
        for label, direction in DIRECTIONS.items()
    }


def _compute_header_features(flows: ColumnArrays, build: JavaBuild) -> ColumnArrays:
    windows, data_packets = flows["window"], flows["data_packets"][:, FORWARD]
    if build.is_legacy:
        has_window = (flows["protocol"] == TCP)[:, None] & (flows["length_count"] > 0)
        windows = np.where(has_window, windows.astype(np.int32), -1)
    if not build.is_corrected:
        data_packets = data_packets - (flows["first_length"] > 0)
    return {
        "Fwd Header Length": flows["header_sum"][:, FORWARD],
        "Bwd Header Length": flows["header_sum"][:, BACKWARD],
        "Init_Win_bytes_forward": windows[:, FORWARD],
        "Init_Win_bytes_backward": windows[:, BACKWARD],
        "act_data_pkt_fwd": data_packets,
        "min_seg_size_forward": _get_min_header_lengths(flows, FORWARD),
    }


def _get_min_header_lengths(flows: ColumnArrays, direction: int) -> Array:
    # The Java minimum starts at 0 in the direction that did not send the first packet.
    lengths: Array = flows["header_min"][:, direction] * (flows["first_direction"] == direction)
    return lengths


def _compute_corrected_features(flows: ColumnArrays) -> ColumnArrays:
    """Return the columns that only the corrected build has, apart from its RST counts."""
    is_icmp, messages = flows["protocol"] == ICMP, flows["icmp"].astype(np.int32)
    retransmissions = flows["retransmissions"].T
    has_connection = np.isin(flows["protocol"], (TCP, UDP))
    return {
        "Bwd Act Data Pkts": flows["data_packets"][:, BACKWARD],
        "Bwd Seg Size Min": _get_min_header_lengths(flows, BACKWARD),
        "ICMP Type": np.where(is_icmp, messages >> 8, -1),
        "ICMP Code": np.where(is_icmp, messages & 0xFF, -1),
        "Fwd TCP Retrans. Count": retransmissions[FORWARD],
        "Bwd TCP Retrans. Count": retransmissions[BACKWARD],
        "Total TCP Retrans. Count": retransmissions[FORWARD] + retransmissions[BACKWARD],
        "Total Connection Flow Time": (flows["end"] - flows["connection_start"]) * has_connection,
    }
