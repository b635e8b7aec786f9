"""Series of files that a sensor wrote one after another, and that a loader reads as one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from idskit.contracts.catalog import get_catalog
from idskit.contracts.loader import Source

_COMPRESSION_SUFFIX = r"\.(gz|bz2|xz|zst)$"
_NUMBERS = r"\d(?:[-_.:TZ]*\d)*"
_SEPARATED_NUMBERS = rf"(?:^|[-_.]){_NUMBERS}"


def get_series_name(path: str) -> str:
    """Return `path` without the counter or the time that distinguishes the files of a series."""
    directory, separator, name = re.sub(_COMPRESSION_SUFFIX, "", path).rpartition("/")
    name = re.sub(r"(\.[a-zA-Z]+)\d+$", r"\1", name)  # tcpdump -C appends its counter
    # The sensors of "eth0_001" and "eth1_001" differ, but "part1" and "part2" are one series.
    pattern = _SEPARATED_NUMBERS if re.search(_SEPARATED_NUMBERS, name) else _NUMBERS
    return directory + separator + re.sub(pattern, "", name)


def read_start_time(source: Source) -> int | None:
    """Return the start time of a file that can be part of a series, or else None."""
    times = (loader.read_start_time(source) for loader in get_catalog().get_loaders().values())
    return next((time for time in times if time is not None), None)


def group_series[Entry](
    entries: Iterable[tuple[str, Entry]], get_start_time: Callable[[Entry], int | None]
) -> Iterator[list[tuple[Entry, int | None]]]:
    """Yield `entries`, given with their paths, in lists: each series by time, and others alone.

    A series takes the position of its first entry. Each entry comes with its start time.
    """
    entries = list(entries)
    indices_by_name = defaultdict(list)
    for index, (path, _) in enumerate(entries):
        indices_by_name[get_series_name(path)].append(index)
    groups: dict[int, list[tuple[Entry, int | None]]] = {}
    for indices in indices_by_name.values():
        timed = []
        for index in indices:
            path, entry = entries[index]
            if len(indices) > 1 and (start_time := get_start_time(entry)) is not None:
                timed.append((start_time, len(path), path, index))  # "9" precedes "10"
            else:
                groups[index] = [(entry, None)]
        if timed:
            groups[timed[0][-1]] = [(entries[index][1], time) for time, *_, index in sorted(timed)]
    return (groups[index] for index in sorted(groups))
