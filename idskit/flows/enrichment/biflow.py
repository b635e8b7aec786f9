"""Merging of unidirectional records into biflows, within a bounded window.

Both records of a pair are output, each describing the whole biflow, so the row count is unchanged.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from idskit.contracts.loader import ROW, Batch
from idskit.flows.records import common, direction
from idskit.utils.rebatch import rebatch_records, split_after_row

WINDOW_ROWS = 50_000  # a reverse record at most this many rows away is always found
MAX_GAP_SECONDS = 60  # between one direction's last packet and the other's first
MAX_DUPLICATE_COUNT = 4
IS_REPLY_COLUMN = "#reply"  # marks the reverse record of a pair; sums must exclude it
REQUIRED_FIELDS = ("start", "src", "sport", "dst", "dport", "protocol", "dst_packets")
OPTIONAL_FIELDS = ("id", "duration", "src_packets", "icmp", "is_initiator")
BIFLOW_ASSUMPTION = (
    f"Unidirectional records are merged with a reverse record within {MAX_GAP_SECONDS} s and "
    f"{WINDOW_ROWS:,} rows. TCP flags, ports and start times decide which endpoint is "
    "the source. A biflow's duration has the resolution of the file's timestamps."
)
_IS_MERGED_COLUMN = "#merged"


def merge_biflows(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the records of `batches`, with both records of each pair replaced by their biflow.

    The frames need REQUIRED_FIELDS and `is_initiator`.
    """
    pending = None
    for window_index, batch in enumerate(rebatch_records(batches, WINDOW_ROWS)):
        frame = _mark_icmp_initiators(batch.frame).with_columns(
            pl.lit(False).alias(name) for name in (_IS_MERGED_COLUMN, IS_REPLY_COLUMN)
        )
        frame = _merge_window(pl.concat([pending.frame, frame]) if pending else frame)
        if pending:
            completed, frame = split_after_row(frame, window_index * WINDOW_ROWS)
            yield Batch(completed.drop(_IS_MERGED_COLUMN), pending.skipped)
        pending = Batch(frame, batch.skipped)
    if pending:
        yield Batch(pending.frame.drop(_IS_MERGED_COLUMN), pending.skipped)


def _mark_icmp_initiators(records: pl.DataFrame) -> pl.DataFrame:
    """Return `records` with `is_initiator` set for ICMP requests and replies."""
    # An exporter that omits the ICMP type writes 0, which is also that of an echo reply.
    if "icmp" not in records or not (records["icmp"] > 0).any():
        return records
    icmp, requests = pl.col("icmp"), direction.ICMP_REQUESTS_BY_REPLY
    is_request = (
        pl.when(icmp.is_in(list(requests.values())))
        .then(True)
        .when(icmp.is_in(list(requests)))
        .then(False)
    )
    return records.with_columns(pl.col("is_initiator").fill_null(is_request))


def _merge_window(window: pl.DataFrame) -> pl.DataFrame:
    # If two routers exported a flow, its outer records are adjacent once the inner are merged.
    for _ in range(MAX_DUPLICATE_COUNT):
        earlier_indices, later_indices = _find_reverse_pairs(window)
        if not len(earlier_indices):
            break
        window = _merge_pairs(window, earlier_indices, later_indices)
    return window


def _merge_pairs(
    window: pl.DataFrame, earlier_indices: np.ndarray, later_indices: np.ndarray
) -> pl.DataFrame:
    is_swapped = _is_later_request(window[earlier_indices], window[later_indices])
    request_indices, reply_indices = (
        np.where(is_swapped, later_indices, earlier_indices),
        np.where(is_swapped, earlier_indices, later_indices),
    )
    flows = _merge_directions(window[request_indices], window[reply_indices])
    replies = flows.with_columns(
        window[reply_indices].select("^#.*$").drop(_IS_MERGED_COLUMN, IS_REPLY_COLUMN)
    )
    replies = replies.with_columns(pl.lit(True).alias(IS_REPLY_COLUMN))
    is_unpaired = np.ones(len(window), bool)
    is_unpaired[request_indices] = is_unpaired[reply_indices] = False
    return pl.concat([window.filter(is_unpaired), flows, replies]).sort(ROW)


def _is_later_request(earlier: pl.DataFrame, later: pl.DataFrame) -> np.ndarray:
    """Return whether `later` is the initiator's record, by the first criterion that differs."""
    pairs = earlier.hstack(later.select(pl.all().name.prefix("later_")))

    def compare_flags(name: str) -> pl.Expr:
        """Return whether `name` is greater in `later`, with null between false and true."""
        if name not in pairs:
            return pl.lit(None, pl.Boolean)
        first, second = (
            pl.col(column).cast(pl.Float32).fill_null(0.5) for column in (name, f"later_{name}")
        )
        return pl.when(first != second).then(second > first)

    # An exporter without durations has only the bounds of its aggregation windows.
    is_ordered = (pl.col("start") < pl.col("later_start")) & ("duration" in pairs)
    has_syn = direction.build_has_syn({name: pl.col(name) for name in earlier.columns})
    is_opening = (pl.col("protocol") != common.PROTOCOLS["tcp"]) | has_syn
    src_rank, dst_rank = direction.rank_port(pl.col("sport")), direction.rank_port(pl.col("dport"))
    # An exporter that splits a biflow into two records writes the initiator's first.
    has_same_id = pl.col("id") == pl.col("later_id") if "id" in pairs else pl.lit(False)
    is_later_request = pl.coalesce(
        compare_flags("is_initiator"),
        pl.when(is_ordered & is_opening).then(False),
        pl.when(src_rank != dst_rank).then(src_rank < dst_rank),
        ~compare_flags("is_bare_reply"),
        pl.when(is_ordered | has_same_id).then(False),
        pl.col("sport") < pl.col("dport"),
        False,
    )
    return pairs.lazy().select(is_later_request).collect().to_series().to_numpy()


def _find_reverse_pairs(window: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each pair's earlier record, and those of its later record."""
    endpoints = (
        pl.struct(host="src", port="sport").hash(),
        pl.struct(host="dst", port="dport").hash(),
    )
    duration = pl.col("duration") if "duration" in window else pl.lit(0.0)
    candidates = (
        window.with_row_index("index")
        .filter(~pl.col(_IS_MERGED_COLUMN) & (pl.col("dst_packets") == 0))
        .with_columns(low=pl.min_horizontal(endpoints), high=pl.max_horizontal(endpoints))
        .with_columns(
            forward=endpoints[0] == pl.col("low"), seconds=pl.col("start").dt.epoch() / 1e6
        )
        .select("low", "high", "protocol", "seconds", "index", "forward", duration=duration)
        .sort("low", "high", "protocol", "seconds", "index")
    )
    is_next_reverse = pl.all_horizontal(
        *(pl.col(name) == pl.col(name).shift(-1) for name in ("low", "high", "protocol")),
        pl.col("forward") != pl.col("forward").shift(-1),
        pl.col("seconds").shift(-1) <= pl.col("seconds") + pl.col("duration") + MAX_GAP_SECONDS,
    )
    match_indices = np.flatnonzero(
        candidates.select(is_next_reverse.fill_null(False)).to_series().to_numpy()
    )
    # In a run of records with alternating directions, every second one starts a pair.
    run_start = np.maximum.accumulate(
        np.where(np.diff(match_indices, prepend=-2) > 1, match_indices, 0)
    )
    pair_starts = match_indices[(match_indices - run_start) % 2 == 0]
    row_indices = candidates["index"].to_numpy()
    return row_indices[pair_starts], row_indices[pair_starts + 1]


def _merge_directions(requests: pl.DataFrame, replies: pl.DataFrame) -> pl.DataFrame:
    fields = {
        name.replace("src_", "dst_"): replies[name]
        for name in replies.columns
        if name.startswith("src_")
    }
    if "tcp_flags" in requests:
        flag_bits = requests["tcp_flags"].cast(pl.Int64) | replies["tcp_flags"].cast(pl.Int64)
        fields["tcp_flags"] = flag_bits.cast(pl.Float64)
    if "has_syn" in requests:
        fields["has_syn"] = requests["has_syn"] | replies["has_syn"]
    # The reply proves the direction too, unless both records claim the same role.
    fields["is_initiator"] = pl.select(
        pl.when(requests["is_initiator"].ne_missing(replies["is_initiator"])).then(True)
    ).to_series()
    fields["start"] = start = pl.select(
        pl.min_horizontal(requests["start"], replies["start"])
    ).to_series()
    if "duration" in requests:
        end_offsets = (
            (records["start"] - start).dt.total_microseconds() / 1e6 + records["duration"]
            for records in (requests, replies)
        )
        fields["duration"] = pl.select(pl.max_horizontal(end_offsets)).to_series()
    return requests.with_columns(pl.lit(True).alias(_IS_MERGED_COLUMN), **fields)
