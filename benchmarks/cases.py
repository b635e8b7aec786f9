"""Real cases with known activities, and the rules that judge a report's incidents against them."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import DATA_DIRECTORY
from idskit.alerts.incidents.incident import Incident
from idskit.contracts.progress import ignore_progress
from idskit.workflows.executor import open_executor
from idskit.workflows.scoring.analysis_run import AnalysisRun
from idskit.workflows.scoring.analyze import open_analysis_run
from idskit.workflows.scoring.request import ScoreRequest

CASE_SET_DIRECTORIES = {
    "Development": DATA_DIRECTORY.parent / "cases",
    "Validation": DATA_DIRECTORY.parent / "validation",
}
ANY = "*"
MAX_SOLVED_RANK = 3
MAX_HOST_COUNT = 16  # on one side of a lead, above which it identifies none of them
KINDS_BY_BEHAVIOR = {
    "beacon": ("beacon",),
    "scan": ("port scan",),
    "sweep": ("host sweep",),
    "guessing": ("password guessing",),
    "flood": ("flood",),
    "tunnel": ("dns tunnel", "icmp tunnel"),
    "dga": ("generated domains",),
    "exfiltration": ("upload",),
    "shell": ("long connection",),
}


@dataclass(frozen=True)
class TrueActivity:
    """A malicious activity. `actor`, `target` and `port` may be `ANY`."""

    kinds: tuple[str, ...]  # of incident that name it correctly
    actor: str
    target: str
    port: str
    is_required: bool = True

    def is_found_by(self, lead: Incident) -> bool:
        """Return whether `lead` identifies the hosts, and the port or kind if one host is `ANY`."""
        sides = (
            (self.actor, lead.sources, lead.source_count),
            (self.target, lead.targets, lead.target_count),
        )
        for host, hosts, host_count in sides:
            if host != ANY and (host not in hosts or host_count > MAX_HOST_COUNT):
                return False
        has_both_hosts = ANY not in (self.actor, self.target)
        return has_both_hosts or lead.kind in self.kinds or self.port in map(str, lead.ports)

    def is_named_by(self, lead: Incident) -> bool:
        """Return whether `lead` finds the activity, with a correct kind."""
        return lead.kind in self.kinds and self.is_found_by(lead)


@dataclass(frozen=True)
class Case:
    """One directory of evidence. It is benign if it has no `activities`."""

    path: Path
    network: str
    activities: tuple[TrueActivity, ...]
    background_hosts: frozenset[str]  # Internet scanners: neither hits nor false leads

    @property
    def required_activities(self) -> list[TrueActivity]:
        return [activity for activity in self.activities if activity.is_required]

    def select_leads(self, incidents: Iterable[Incident]) -> list[Incident]:
        """Return the leads among `incidents`, except those only from `background_hosts`."""
        return [
            incident
            for incident in incidents
            if incident.severity != "low"
            and not (incident.sources and set(incident.sources) <= self.background_hosts)
        ]

    def count_outcomes(self, incidents: Iterable[Incident]) -> Counter[str]:
        """Return this case's contribution to the totals of a set."""
        leads, required = self.select_leads(incidents), self.required_activities
        if not self.activities:
            high_count = sum(lead.severity == "high" for lead in leads)
            return Counter(benign_cases=1, false_leads=len(leads), false_high=high_count)
        if not required:
            return Counter()
        top_leads = leads[:MAX_SOLVED_RANK]
        return Counter(
            attack_cases=1,
            solved=int(any(any(map(item.is_found_by, top_leads)) for item in self.activities)),
            activities=len(required),
            found=sum(any(map(item.is_found_by, leads)) for item in required),
            named=sum(any(map(item.is_named_by, leads)) for item in required),
        )


def _read_rows(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        raise SystemExit(f"{path} does not exist. Put the cases beside $IDSKIT_TEST_DATA.")
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def load_cases(directory: Path) -> list[Case]:
    """Return the cases that `cases.tsv`, `truth.tsv` and `background.tsv` describe."""
    descriptions, truths, background = (
        _read_rows(directory / f"{name}.tsv") for name in ("cases", "truth", "background")
    )
    return [
        Case(
            directory / case["name"],
            case["network"],
            tuple(
                TrueActivity(
                    KINDS_BY_BEHAVIOR.get(row["behaviour"], ()),
                    row["actor"],
                    row["target"],
                    row["port"],
                    row["required"] == "yes",
                )
                for row in truths
                if row["name"] == case["name"] and row["behaviour"] != "none"
            ),
            frozenset(row["actor"] for row in background if row["name"] == case["name"]),
        )
        for case in descriptions
    ]


@contextmanager
def open_case_analysis(case: Case) -> Iterator[AnalysisRun]:
    """Yield the analysis of `case` with the default settings, while its evidence store exists."""
    request = ScoreRequest([str(case.path)])
    with (
        open_executor(None) as executor,
        open_analysis_run(request, None, executor, ignore_progress, has_model=False) as run,
    ):
        yield run
