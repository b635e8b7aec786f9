from itertools import accumulate, batched, chain, pairwise

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.contracts.loader import ROW, Batch
from idskit.sdk.loaders import rebatch
from idskit.utils.rebatch import MAX_BUFFERED_BATCHES, create_frame_rebatcher, rebatch_records

LENGTHS = st.lists(st.integers(0, 12), min_size=1, max_size=8)
SIZES = st.integers(1, 6)


def create_row_numbers(lengths):
    return [list(range(start, end)) for start, end in pairwise(accumulate(lengths, initial=1))]


def get_expected_batches(lengths, size):
    return [list(rows) for rows in batched(range(1, sum(lengths) + 1), size, strict=False)]


def rebatch_lists(lists, size, **options):
    def split_rows(rows, index):
        return rows[:index], rows[index:]

    return list(rebatch(lists, size, len, split_rows, lambda parts: [*chain(*parts)], **options))


@given(LENGTHS, SIZES)
def test_output_does_not_depend_on_input_batch_sizes(lengths, size):
    expected = get_expected_batches(lengths, size) or [[]]
    assert rebatch_lists(create_row_numbers(lengths), size) == expected


@given(LENGTHS, SIZES)
def test_short_last_adds_an_empty_batch_after_a_full_one(lengths, size):
    expected = get_expected_batches(lengths, size) + [[]] * (sum(lengths) % size == 0)
    assert rebatch_lists(create_row_numbers(lengths), size, short_last=True) == expected


def test_no_input_batches_yield_no_output():
    assert rebatch_lists([], 3) == []


@given(LENGTHS, SIZES, st.sets(st.integers(1, 40)))
def test_skipped_records_count_toward_the_batch_size(lengths, size, skipped_rows):
    batches = (
        Batch(pl.DataFrame({ROW: rows}, {ROW: pl.Int64})).skipping(
            pl.Series(["malformed" if row in skipped_rows else None for row in rows], dtype=str)
        )
        for rows in create_row_numbers(lengths)
    )
    actual = [
        sorted([*batch.frame[ROW], *batch.skipped[ROW]]) for batch in rebatch_records(batches, size)
    ]
    assert actual == (get_expected_batches(lengths, size) or [[]])


def test_many_small_frames_are_compacted():
    rebatcher, row_count = create_frame_rebatcher(1000), 3 * MAX_BUFFERED_BATCHES
    for value in range(row_count):
        assert list(rebatcher.add_batch(pl.DataFrame({"value": [value]}))) == []
    remainder = rebatcher.get_remainder()
    assert remainder["value"].to_list() == list(range(row_count))
    assert remainder.n_chunks() <= MAX_BUFFERED_BATCHES
