"""Parsing of flow tuples: the comma-separated strings in an Azure flow log's JSON.

An hour's log is one JSON line of any size, so it is scanned for tuples and never parsed whole.
"""

import re
from collections.abc import Iterator

import polars as pl

from idskit.sdk import InputError
from idskit.sdk.loaders import Source, common, limits

# Fixed, since the row order depends on which tuples are read together.
CHUNK_BYTES = 4 << 20
SKIP_CAUSE = "skip_cause"
VERSION_1_FIELD_COUNT, CURRENT_FIELD_COUNT = 8, 13
DIALECTS_BY_FIELD_COUNT = {
    VERSION_1_FIELD_COUNT: "JSON, tuples without counts",
    CURRENT_FIELD_COUNT: "JSON, tuples with counts",
}
COUNT_NAMES = ("packets_sent", "bytes_sent", "packets_received", "bytes_received")
MIN_EPOCH_MILLISECONDS = 10**11  # NSG logs have seconds, and virtual network logs milliseconds
MAX_EPOCH_MILLISECONDS = 10**14

_TUPLE = re.compile(r'"(\d{6,},[^"\\]*)')


def read_tuples(source: Source) -> Iterator[pl.DataFrame]:
    """Yield the tuples of `source` in file order. A malformed one has a SKIP_CAUSE."""
    remainder = ""
    while chunk := source.read(CHUNK_BYTES):
        text = remainder + chunk.decode("latin-1")
        boundary = max(text.rfind('"'), 0)
        text, remainder = text[:boundary], text[boundary:]
        if len(remainder) > limits.LINE_BYTES:
            raise InputError(
                f"{source.name} has a JSON value of over {limits.LINE_BYTES >> 20} MiB, which is "
                "the limit. Check that it is a flow log and is not corrupt."
            )
        yield _parse_tuples(_TUPLE.findall(text))
    # A tuple without its closing quote may have lost digits.
    if unterminated := _TUPLE.match(remainder):
        yield _parse_tuples([unterminated[1]]).with_columns(
            pl.lit("a truncated flow tuple").alias(SKIP_CAUSE)
        )


def _parse_tuples(texts: list[str]) -> pl.DataFrame:
    """Return the fields of `texts`. Field 8 is a decision in NSG logs, and otherwise a state."""
    names = (
        *("time", "src_ip", "dest_ip", "src_port", "dest_port", "protocol", "direction"),
        *("decision", "state", *COUNT_NAMES),
    )
    text = pl.Series("text", texts, pl.String)
    fields = text.str.split_exact(",", len(names) - 1).struct.rename_fields(names).struct.unnest()
    field_count = pl.lit(text.str.count_matches(",", literal=True) + 1)
    decision, epoch = pl.col("decision"), pl.col("time").cast(pl.Int64, strict=False)
    milliseconds = pl.when(epoch < MIN_EPOCH_MILLISECONDS).then(epoch * 1000).otherwise(epoch)
    protocol = pl.col("protocol").replace({"T": "tcp", "U": "udp", "I": "icmp"})
    has_invalid_count = pl.any_horizontal(
        pl.col(name).str.contains(r"\D").fill_null(False) for name in COUNT_NAMES
    )
    is_valid = (
        field_count.is_in(list(DIALECTS_BY_FIELD_COUNT))
        & (epoch < MAX_EPOCH_MILLISECONDS)
        & decision.is_in(["A", "B", "C", "D", "E"])
        & pl.col("direction").is_in(["I", "O"])
        & ~has_invalid_count
    ).fill_null(False)
    return fields.select(
        pl.when(~is_valid).then(pl.lit("a malformed flow tuple")).alias(SKIP_CAUSE),
        pl.col("src_ip", "dest_ip", "direction"),
        pl.col("src_port", "dest_port", *COUNT_NAMES).cast(pl.Float64, strict=False),
        time=pl.when(is_valid).then(milliseconds * 1000).cast(pl.Datetime("us", "UTC")),
        protocol=common.protocol_number(protocol),
        decision=pl.when(decision == "D").then(decision).otherwise(pl.lit("A")),
        state=pl.when(decision.is_in(["B", "C", "E"]))
        .then(decision)
        .when((decision == "A") & pl.col("state").is_in(["C", "E"]))
        .then("state")
        .otherwise(pl.lit("B")),
        has_later_tuples=is_valid & (field_count == CURRENT_FIELD_COUNT) & (decision != "D"),
    )
