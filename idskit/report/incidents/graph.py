"""Layout of the host graph. Each lead is a label, between its sources and its targets.

A host that was a target before it became a source is in a later column, so chains read from left
to right. Coordinates are in pixels.
"""

from dataclasses import dataclass, field
from statistics import fmean

from idskit.report.incidents.hosts import MAX_NAMED_HOST_COUNT, Lead, LeadHosts
from idskit.report.incidents.sequences import collect_sequences, find_pivots
from idskit.report.incidents.text import format_host, format_kind

MAX_LEAD_COUNT, MAX_COLUMN_COUNT = 14, 4
MAX_LABEL_LENGTH = 40  # characters, which holds any IPv6 address
ROW_HEIGHT, CHARACTER_WIDTH, BOX_PADDING, MIN_BOX_WIDTH, CONNECTOR_WIDTH = 50, 8.2, 24, 116, 38


@dataclass(eq=False)
class Box:
    """A host, a group of hosts, or a lead's label. `x` is its left edge and `y` its middle."""

    title: str
    subtitle: str
    style: str  # "internal" or "external", or a lead's severity
    column: int  # even for hosts, and odd for leads
    incident_id: str = ""
    x: float = 0
    y: float = 0
    width: float = 0


@dataclass
class HostGraph:
    """Boxes, and the connectors from a source to a lead and from a lead to a target."""

    boxes: list[Box] = field(default_factory=list)
    connectors: list[tuple[Box, Box]] = field(default_factory=list)
    width: float = 0
    height: float = 0
    omitted_lead_count: int = 0


def build_host_graph(hosts: LeadHosts) -> HostGraph:
    """Return the graph of the MAX_LEAD_COUNT highest-ranked leads that have addresses."""
    addressed = [lead for lead in hosts.leads if lead.sources and lead.incident.targets]
    leads = addressed[:MAX_LEAD_COUNT]
    leads.sort(key=lambda lead: lead.incident.first.timestamp() if lead.incident.first else 0)
    builder = _GraphBuilder(hosts)
    pivots = {earlier.host for earlier, _ in find_pivots(collect_sequences(leads))}
    for index, lead in enumerate(leads):
        later_sources = {host for later in leads[index + 1 :] for host in later.named_sources}
        builder.add_lead(lead, later_sources & pivots)
    graph = builder.graph
    graph.omitted_lead_count = len(hosts.leads) - len(leads)
    _position_boxes(graph)
    return graph


class _GraphBuilder:
    def __init__(self, hosts: LeadHosts) -> None:
        self.graph = HostGraph()
        self._internal_hosts = hosts.internal_hosts
        self._is_network_known = hosts.is_network_known
        self._boxes: dict[tuple[object, int], Box] = {}  # by host or group, and column
        self._source_columns: dict[str, int] = {}

    def add_lead(self, lead: Lead, later_sources: set[str]) -> None:
        """Add `lead`. A target among `later_sources` gets its own box, even within a group."""
        incident = lead.incident
        column = max((self._source_columns.get(host, 0) for host in lead.named_sources), default=0)
        start = f"{incident.first:%Y-%m-%d %H:%M}" if incident.first else ""
        title = f"#{lead.rank} {format_kind(incident)}"
        label = Box(title, start, incident.severity, column + 1, incident.id)
        sources = self._add_hosts(lead, lead.sources, lead.source_count, column)
        pivots = sorted(lead.known_targets & later_sources)[:MAX_NAMED_HOST_COUNT]
        targets = self._add_targets(lead, column + 2)
        targets += self._add_hosts(lead, pivots, len(pivots), column + 2)
        if column + 2 < 2 * (MAX_COLUMN_COUNT - 1):
            self._source_columns |= dict.fromkeys(pivots, column + 2)
        self.graph.boxes.append(label)
        self.graph.connectors += [(source, label) for source in sources]
        self.graph.connectors += [(label, target) for target in dict.fromkeys(targets)]

    def _add_targets(self, lead: Lead, column: int) -> list[Box]:
        incident, count = lead.incident, lead.incident.target_count
        if not (lead.target_name or (incident.names and lead.is_through_resolver)):
            return self._add_hosts(lead, incident.targets, count, column)
        name = format_host(incident.names[0], MAX_LABEL_LENGTH)
        address = format_host(incident.targets[0], MAX_LABEL_LENGTH)
        subtitle = ("via " if lead.is_through_resolver else "at ") + (
            address if count == 1 else f"{count:,} hosts"
        )
        box = Box(
            name if len(incident.names) == 1 else f"{name} and others", subtitle, "external", column
        )
        return [self._add_box((name, subtitle), box)]

    def _add_hosts(self, lead: Lead, hosts: list[str], count: int, column: int) -> list[Box]:
        if count > MAX_NAMED_HOST_COUNT:
            internal = [host for host in hosts if host in self._internal_hosts]
            external = [host for host in hosts if host not in self._internal_hosts]
            style = "internal" if len(internal) > len(external) else "external"
            example = (
                f"such as {format_host(max(external, internal, key=len)[0], MAX_LABEL_LENGTH)}"
            )
            return [self._add_box(lead.rank, Box(f"{count:,} hosts", example, style, column))]
        boxes = []
        for host in hosts:
            style = "internal" if host in self._internal_hosts else "external"
            subtitle = style if style == "internal" or self._is_network_known else ""
            box = Box(format_host(host, MAX_LABEL_LENGTH), subtitle, style, column)
            boxes.append(self._add_box(host, box))
        return boxes

    def _add_box(self, key: object, box: Box) -> Box:
        """Return the box of `key` in the column of `box`, adding `box` if there is none."""
        if self._boxes.setdefault((key, box.column), box) is box:
            self.graph.boxes.append(box)
        return self._boxes[key, box.column]


def _position_boxes(graph: HostGraph) -> None:
    """Align each box with its predecessors, and then the first column with its successors."""
    columns = [
        [box for box in graph.boxes if box.column == index]
        for index in range(1 + max((box.column for box in graph.boxes), default=-1))
    ]
    connector_width = CONNECTOR_WIDTH * (3 if len(columns) <= 3 else 1)
    for index, boxes in enumerate(columns):
        text_length = max(max(len(box.title), 0.85 * len(box.subtitle)) for box in boxes)
        width = round(max(MIN_BOX_WIDTH, BOX_PADDING + CHARACTER_WIDTH * text_length))
        for box in boxes:
            box.x, box.width = graph.width + connector_width * bool(index), width
        graph.width = boxes[0].x + width
        _stack_boxes(boxes, [(end, start) for start, end in graph.connectors])
    for boxes in columns[:1]:
        _stack_boxes(boxes, graph.connectors)
    graph.height = max((box.y for box in graph.boxes), default=0) + ROW_HEIGHT / 2


def _stack_boxes(boxes: list[Box], neighbors: list[tuple[Box, Box]]) -> None:
    """Set each `y` to the mean of the box's `neighbors`, or below the previous box."""
    preferred = {
        box: fmean([other.y for own, other in neighbors if own is box] or [0]) for box in boxes
    }
    min_y = ROW_HEIGHT / 2
    for box in sorted(boxes, key=preferred.__getitem__):
        box.y = round(max(min_y, preferred[box]))
        min_y = box.y + ROW_HEIGHT
