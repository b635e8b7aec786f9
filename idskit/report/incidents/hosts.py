"""The hosts of a report's leads: which are internal, and how each is affected."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from idskit.alerts import behaviors
from idskit.alerts.incidents.incident import Incident, Severity
from idskit.analysis.indicators.descriptions import LOOKUP
from idskit.analysis.networks import InternalNetworks
from idskit.contracts.errors import format_name_list
from idskit.report.incidents.text import format_host, format_kind
from idskit.workflows.scoring.results import ScoreReport

MAX_NAMED_HOST_COUNT = 3  # more hosts on one side of a lead are shown as a group
MAX_RANK_COUNT = 4
RESOLVER_KINDS = (behaviors.DNS_TUNNEL.kind, behaviors.GENERATED_DOMAINS.kind)


@dataclass(frozen=True, eq=False)
class Lead:
    """A lead with its rank, and the hosts that take part in it."""

    rank: int
    incident: Incident

    @property
    def sources(self) -> list[str]:
        """The listed sources, without a resolver that only repeats a client's queries."""
        client = self.incident.measurements.get("source")
        return [client] if client in self.incident.sources else self.incident.sources

    @property
    def source_count(self) -> int:
        """The number of all such sources."""
        return self.incident.source_count - len(self.incident.sources) + len(self.sources)

    @property
    def named_sources(self) -> list[str]:
        """The sources, or none if they are too many to follow one by one."""
        return self.sources if self.source_count <= MAX_NAMED_HOST_COUNT else []

    @property
    def is_through_resolver(self) -> bool:
        """Whether the incident's targets are resolvers, which are not its victims."""
        is_lookup = self.incident.measurements.get("relation") == LOOKUP
        return is_lookup or self.incident.kind in RESOLVER_KINDS

    @property
    def target_name(self) -> str | None:
        """The name that the source called, if there is only one. A proxy may be its target."""
        names = self.incident.names
        return names[0] if len(names) == 1 and names[0] in self.incident.description else None

    @cached_property
    def known_targets(self) -> set[str]:
        """The targets that the incident lists or that its sample has."""
        sampled = self.incident.profile.sample["dst"] if self.incident.profile else ()
        return set() if self.is_through_resolver else {*self.incident.targets, *sampled} - {None}


@dataclass(frozen=True)
class AffectedHost:
    """A host, or a lead's group of hosts, with its highest severity and its part in the leads."""

    label: str
    severity: Severity
    roles: str


class LeadHosts:
    """The leads of a report, indexed by host."""

    def __init__(self, report: ScoreReport) -> None:
        self.leads = [Lead(rank, incident) for rank, incident in enumerate(report.leads, 1)]
        # A model infers no internal network, so there a public address may be the site's own.
        self.is_network_known = bool(report.analysis)
        self.internal_hosts = _find_internal_hosts(report)

    def list_affected_hosts(self) -> list[AffectedHost]:
        """Return the internal hosts in rank order, or all hosts if none is known to be internal."""
        roles_by_host: dict[tuple[str, str], dict[Lead, str]] = defaultdict(dict)
        for lead in self.leads:
            sides = [("source", lead.sources, lead.source_count)]
            if not lead.is_through_resolver:
                role = "destination" if lead.target_name else "target"
                sides.append((role, lead.incident.targets, lead.incident.target_count))
            for role, listed, count in sides:
                internal = [host for host in listed if host in self.internal_hosts]
                hosts = list(map(format_host, internal if self.internal_hosts else listed))
                keys = [(host, "") for host in hosts]
                if count > MAX_NAMED_HOST_COUNT and len(hosts) > 1:
                    keys = [(f"{count:,} hosts", f"; such as {hosts[0]}")]
                for key in keys:
                    roles_by_host[key].setdefault(lead, role)
        return [
            AffectedHost(label, next(iter(roles)).incident.severity, _format_roles(roles) + example)
            for (label, example), roles in roles_by_host.items()
        ]


def format_ranks(leads: Iterable[Lead]) -> str:
    """Return references to `leads`, such as "#1, #3"."""
    return format_name_list((f"#{lead.rank}" for lead in leads), MAX_RANK_COUNT)


def _format_roles(roles: dict[Lead, str]) -> str:
    """Return text such as "source of beacon (#1, #3), upload (#4); target of port scan (#2)"."""
    leads: dict[str, dict[str, list[Lead]]] = defaultdict(lambda: defaultdict(list))
    for lead, role in roles.items():
        leads[role][format_kind(lead.incident)].append(lead)
    return "; ".join(
        f"{role} of " + ", ".join(f"{kind} ({format_ranks(kinds[kind])})" for kind in kinds)
        for role, kinds in leads.items()
    )


def _find_internal_hosts(report: ScoreReport) -> set[str]:
    """Return the leads' listed hosts that are in an internal network, or that a log marks so."""
    listed = {host for lead in report.leads for host in (*lead.sources, *lead.targets)}
    hosts = pl.Series(list(listed), dtype=pl.String)
    networks = report.analysis.internal_networks if report.analysis else InternalNetworks([], [])
    internal = set(hosts.filter(networks.build_network_set().match_addresses(hosts)))
    for sample in (lead.profile.sample for lead in report.leads if lead.profile):
        for side in ("src", "dst"):
            internal.update(sample[side][sample[f"is_{side}_internal"] == 1])
    return internal & listed
