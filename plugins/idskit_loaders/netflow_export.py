"""The NetFlow v2 columns that are computed from a capture, and their order in a file."""

import polars as pl

from idskit.sdk.loaders import BENIGN

_NUMBER_NAMES = (
    "PROTOCOL", "IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS", "TCP_FLAGS", "CLIENT_TCP_FLAGS",
    "SERVER_TCP_FLAGS", "MIN_TTL", "MAX_TTL", "LONGEST_FLOW_PKT", "SHORTEST_FLOW_PKT",
    "MIN_IP_PKT_LEN", "MAX_IP_PKT_LEN", "NUM_PKTS_UP_TO_128_BYTES", "NUM_PKTS_128_TO_256_BYTES",
    "NUM_PKTS_256_TO_512_BYTES", "NUM_PKTS_512_TO_1024_BYTES", "NUM_PKTS_1024_TO_1514_BYTES",
    "TCP_WIN_MAX_IN", "TCP_WIN_MAX_OUT",
)  # fmt: skip
# nProbe's rules for these are only inferred, and in the data sets the TTLs reveal the attacker.
_INFERRED_NAMES = ("MIN_TTL", "MAX_TTL", "MIN_IP_PKT_LEN")
PROFILE_FEATURES = ("L4_DST_PORT", *(name for name in _NUMBER_NAMES if name not in _INFERRED_NAMES))


def build_export_columns() -> dict[str, pl.Expr]:
    """Return the expression of each column, by name. The two times are those of version 3."""
    start, class_name = pl.col("#start").dt.epoch("us"), pl.col("#class")
    return {
        "FLOW_START_MILLISECONDS": start // 1000,
        "FLOW_END_MILLISECONDS": (start + (pl.col("#duration") * 1e6).round().cast(pl.Int64))
        // 1000,
        "IPV4_SRC_ADDR": pl.col("IPV4_SRC_ADDR"),
        "L4_SRC_PORT": pl.col("L4_SRC_PORT").cast(pl.Int64),
        "IPV4_DST_ADDR": pl.col("IPV4_DST_ADDR"),
        **{name: pl.col(name).cast(pl.Int64) for name in ("L4_DST_PORT", *_NUMBER_NAMES)},
        "Label": (class_name != BENIGN).cast(pl.Int64),
        "Attack": class_name.replace(BENIGN, "Benign"),
    }
