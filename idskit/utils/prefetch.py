"""Prefetching, which runs one pipeline stage concurrently with its neighbors."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice


def overlapped[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = 1, lookahead: int = 0
) -> Iterator[Result]:
    """Yield `work(item)` for each of `items` in order, computed ahead on `workers` threads.

    A single worker processes the items in order. `items` is iterated on the caller's thread, so
    Ctrl-C can interrupt a blocking read. `lookahead` further items may wait in the queue, which
    evens out a stage whose time varies.
    """
    items = iter(items)
    first_items = deque(islice(items, 2))
    if len(first_items) < 2:  # a single item takes less time than starting a thread
        yield from map(work, first_items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in chain((first_items.popleft() for _ in range(2)), items):
            pending.append(pool.submit(work, item))
            while len(pending) > workers + lookahead or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_items[Item](items: Iterable[Item]) -> Generator[Item]:
    """Yield `items`, and compute each on a thread while the caller processes the previous one.

    Ctrl-C waits for the current item, so `items` must not read a pipe.
    """
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        next_items = list(islice(iterator, 1))
        while next_items:
            future = pool.submit(list, islice(iterator, 1))
            yield next_items.pop()
            next_items = future.result()
