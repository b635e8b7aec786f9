"""Fixed-size batches, so that no result depends on the block size that the input was read with."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from idskit.contracts.loader import ROW, Batch

MAX_BUFFERED_BATCHES = 64  # each one takes memory, even if it has no rows


class Rebatcher[T]:
    """The buffer behind `rebatch`, for a caller that pushes its batches.

    `compact`, if provided, copies a concatenated batch into contiguous memory.
    """

    def __init__(
        self,
        size: int,
        count_rows: Callable[[T], int],
        split: Callable[[T, int], tuple[T, T]],
        concatenate: Callable[[list[T]], T],
        *,
        short_last: bool = False,
        compact: Callable[[T], T] | None = None,
    ) -> None:
        self._size, self._max_row_count = size, size - short_last
        self._count_rows, self._split = count_rows, split
        self._concatenate, self._compact = concatenate, compact
        self._buffer: list[T] = []
        self._row_count = 0

    @property
    def has_remainder(self) -> bool:
        """Whether any batch was added, even an empty one."""
        return bool(self._buffer)

    def add_batch(self, batch: T) -> Iterator[T]:
        """Buffer `batch`, and yield each full batch that is known not to be the last."""
        while self._row_count + self._count_rows(batch) > self._max_row_count:
            head, batch = self._split(batch, self._size - self._row_count)
            full_batch = self._concatenate([*self._buffer, head])
            self._buffer, self._row_count = [], 0
            yield full_batch
        self._buffer.append(batch)
        self._row_count += self._count_rows(batch)
        if self._compact and len(self._buffer) > MAX_BUFFERED_BATCHES:
            self._buffer = [self._compact(self.get_remainder())]

    def get_remainder(self) -> T:
        """Return the buffered rows, which are the last batch once the input has ended."""
        return self._concatenate(self._buffer)


def rebatch[T](
    batches: Iterable[T],
    size: int,
    count_rows: Callable[[T], int],
    split: Callable[[T, int], tuple[T, T]],
    concatenate: Callable[[list[T]], T],
    *,
    short_last: bool = False,
) -> Iterator[T]:
    """Yield the rows of `batches` in order, `size` to a batch, and then the remaining rows.

    `split(batch, index)` returns the rows before `index` and those from it on. With `short_last`,
    the last batch always has fewer than `size` rows, so it may be empty.
    """
    rebatcher = Rebatcher(size, count_rows, split, concatenate, short_last=short_last)
    for batch in batches:
        yield from rebatcher.add_batch(batch)
    if rebatcher.has_remainder:
        yield rebatcher.get_remainder()


def create_frame_rebatcher(size: int) -> Rebatcher[pl.DataFrame]:
    """Return a `Rebatcher` that yields DataFrames of `size` rows."""
    return Rebatcher(size, len, _split_frame, pl.concat, compact=pl.DataFrame.rechunk)


def rebatch_records(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Yield a file's records `size` to a batch, counting the skipped ones."""
    return rebatch(batches, size, _count_records, _split_records, _concatenate_records)


def split_after_row(frame: pl.DataFrame, row_number: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the records whose ROW is at most `row_number`, and the others."""
    return _split_frame(frame, frame[ROW].search_sorted(row_number, side="right"))


def _split_frame(frame: pl.DataFrame, index: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    return frame[:index], frame[index:]


def _count_records(batch: Batch) -> int:
    return len(batch.frame) + len(batch.skipped)


def _split_records(batch: Batch, index: int) -> tuple[Batch, Batch]:
    parts = batch.frame, batch.skipped
    row_number = min(part[ROW][0] for part in parts if len(part)) + index - 1
    frames, skipped = (split_after_row(part, row_number) for part in parts)
    return Batch(frames[0], skipped[0]), Batch(frames[1], skipped[1])


def _concatenate_records(batches: list[Batch]) -> Batch:
    skipped = pl.concat((batch.skipped for batch in batches), how="diagonal")
    return Batch(pl.concat(batch.frame for batch in batches), skipped)
