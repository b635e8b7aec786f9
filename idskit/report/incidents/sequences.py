"""The order in which each host took part in leads. It shows what followed, but not why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from idskit.report.incidents.hosts import Lead
from idskit.report.incidents.text import format_host, format_kind
from idskit.report.measurements import format_seconds

MAX_EVENT_COUNT = 5


@dataclass(frozen=True)
class Event:
    """A host's first row in a lead."""

    host: str
    role: Literal["source", "target"]
    lead: Lead
    time: float  # Unix seconds
    is_exact: bool  # false if `time` is that of the first sampled row, which may be later

    def describe_role(self) -> str:
        """Return text such as "target of port scan (#2)"."""
        return f"{self.role} of {format_kind(self.lead.incident)} (#{self.lead.rank})"


def collect_sequences(leads: list[Lead]) -> list[list[Event]]:
    """Return the events of each source that has several roles or kinds, in order of time.

    Only the first event of each role and kind is kept. The hosts are in rank order.
    """
    sources = {host: None for lead in leads for host in lead.named_sources}
    events_by_host: dict[str, dict[tuple[str, str], Event]] = defaultdict(dict)
    events = (event for lead in leads for event in _list_events(lead, sources))
    for event in sorted(events, key=lambda event: event.time):
        events_by_host[event.host].setdefault((event.role, event.lead.incident.kind), event)
    sequences = (list(events_by_host[host].values()) for host in sources)
    return [sequence for sequence in sequences if len(sequence) > 1]


def find_pivots(sequences: Iterable[list[Event]]) -> Iterator[tuple[Event, Event]]:
    """Yield the events of each host that was a target, and only later a source."""
    for first, *others in sequences:
        later = next((event for event in others if event.role == "source"), None)
        if first.role == "target" and later and later.time > first.time:
            yield first, later


def describe_sequence(events: list[Event]) -> tuple[str, str]:
    """Return the host of `events`, and each event with its delay after the previous one."""
    parts = [events[0].describe_role()]
    for previous, event in pairwise(events[:MAX_EVENT_COUNT]):
        delay = "at the same time"
        if seconds := round(event.time - previous.time, 3):
            is_exact = previous.is_exact and event.is_exact
            delay = f"{'' if is_exact else 'about '}{format_seconds(seconds)} later"
        parts.append(f"{delay}, {event.describe_role()}")
    parts += ["and more"] * (len(events) > MAX_EVENT_COUNT)
    return format_host(events[0].host), "; ".join(parts)


def _list_events(lead: Lead, hosts: dict[str, None]) -> Iterator[Event]:
    """Yield the events of `hosts` in `lead`. A source has one only if its time is exact."""
    incident = lead.incident
    if not (incident.first and incident.profile):
        return
    rows = incident.profile.sample[~np.isnan(incident.profile.sample["seconds"])]
    is_complete = len(rows) == incident.profile.row_counts.sum()
    targets = sorted(hosts.keys() & lead.known_targets - set(lead.sources))
    sides: tuple[tuple[Literal["source", "target"], str, list[str], int], ...] = (
        ("source", "src", lead.named_sources, lead.source_count),
        ("target", "dst", targets, incident.target_count),
    )
    for role, column, members, count in sides:
        for host in members:
            times = rows["seconds"][rows[column] == host]
            if count == 1:
                yield Event(host, role, lead, incident.first.timestamp(), True)
            elif len(times) and (is_complete or role == "target"):
                yield Event(host, role, lead, float(times.min()), bool(is_complete))
