"""Leave-one-network-out selection of the ranking weights, and an ablation of each signal."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import polars as pl

from benchmarks.cases import Case, open_case_analysis
from benchmarks.harness import format_markdown_table
from idskit.analysis.ranking import rank_findings
from idskit.analysis.signals import build_destination_signals
from idskit.analysis.weights import RankingSettings
from idskit.contracts.behavior import LEAD_SCORE
from idskit.workflows.scoring import analyze

Weights = dict[str, float]

# The cases have no baseline and no model, so those signals never apply.
DEFAULT_WEIGHTS: Weights = RankingSettings().model_dump(
    exclude={"in_baseline", "new_since_baseline", "model_alerts"}
)
UNIFORM_WEIGHTS = {name: math.copysign(2, weight) for name, weight in DEFAULT_WEIGHTS.items()}
SEARCH_FACTORS = (0.5, 2, 0)
OUTCOME_TITLES = {
    "solved": "Solved",
    "found": "Found",
    "named": "Named",
    "false_leads": "False leads",
}


class CaseRanker:
    """Ranks one case's findings under any weights. Its evidence store lasts as long as `stack`."""

    def __init__(self, case: Case, stack: ExitStack) -> None:
        self.case = case
        # An analysis keeps only its ranked findings, so record the arguments of ranking.
        with mock.patch.object(analyze, "rank_findings", wraps=rank_findings) as spy:
            self._analysis = stack.enter_context(open_case_analysis(case)).analysis
        self._findings, _, self._probed_minute_count = spy.call_args.args
        signals = self._findings.filter("weighs_destination").select(**build_destination_signals())
        absent = {column.name for column in signals if not column.any()}
        self._signal_names = [name for name in DEFAULT_WEIGHTS if name not in absent]
        self._outcomes_by_weights: dict[tuple[float, ...], Counter[str]] = {}
        self._outcomes_by_leads: dict[object, Counter[str]] = {}

    def count_outcomes(self, weights: Weights) -> Counter[str]:
        """Return the case's outcomes under `weights`."""
        key = tuple(weights[name] for name in self._signal_names)
        if key not in self._outcomes_by_weights:
            self._outcomes_by_weights[key] = self._rank_and_judge(RankingSettings(**weights))
        return self._outcomes_by_weights[key]

    def _rank_and_judge(self, settings: RankingSettings) -> Counter[str]:
        activities, findings = rank_findings(self._findings, settings, self._probed_minute_count)
        leads = [activity for activity in activities if activity.score >= LEAD_SCORE]
        findings = findings.filter(pl.col("incident") < len(leads))
        key = tuple(lead.id for lead in leads), len(findings)
        if key not in self._outcomes_by_leads:
            analysis = replace(self._analysis, activities=leads, findings=findings)
            incidents = analysis.build_incidents(lambda _: None, None, False) if leads else []
            self._outcomes_by_leads[key] = self.case.count_outcomes(incidents)
        return self._outcomes_by_leads[key]


def sum_outcomes(rankers: Iterable[CaseRanker], weights: Weights) -> Counter[str]:
    """Return the totals of `rankers` under `weights`."""
    totals: Counter[str] = Counter()
    for ranker in rankers:
        totals.update(ranker.count_outcomes(weights))
    return totals


def search_weights(rankers: Sequence[CaseRanker], initial_weights: Weights) -> Weights:
    """Return the weights after one pass of coordinate search. A tie keeps the current weight."""

    def compute_objective(weights: Weights) -> int:
        totals = sum_outcomes(rankers, weights)
        return totals["named"] - totals["false_leads"]

    best = initial_weights
    for name, weight in initial_weights.items():
        candidates = [best | {name: weight * factor or 0} for factor in SEARCH_FACTORS]
        best = max([best, *candidates], key=compute_objective)
    return best


def cross_validate(
    rankers: Sequence[CaseRanker], initial_weights: Weights
) -> tuple[Counter[str], str]:
    """Return the pooled totals of held-out networks, and the changes that most folds selected."""
    totals: Counter[str] = Counter()
    change_counts: Counter[tuple[str, float]] = Counter()
    networks = sorted({ranker.case.network for ranker in rankers})
    for network in networks:
        others = [ranker for ranker in rankers if ranker.case.network != network]
        weights = search_weights(others, initial_weights)
        totals += sum_outcomes((ranker for ranker in rankers if ranker not in others), weights)
        change_counts.update(weights.items() - initial_weights.items())
        print(f"Held out {network}", flush=True)
    changes = ", ".join(
        f"`{name}` {weight:g} ({count} of {len(networks)})"
        for (name, weight), count in sorted(change_counts.items())
        if count > len(networks) / 2
    )
    return totals, changes or "None"


def measure_weights(cases: Sequence[Case]) -> Iterable[tuple[str, str]]:
    """Yield the name and the Markdown table of the ablation, and of the cross-validation."""
    with ExitStack() as stack:
        rankers = [CaseRanker(case, stack) for case in cases]
        defaults = sum_outcomes(rankers, DEFAULT_WEIGHTS)
        ablation_rows = []
        for name in DEFAULT_WEIGHTS:
            totals = sum_outcomes(rankers, DEFAULT_WEIGHTS | {name: 0})
            differences = (totals[key] - defaults[key] for key in OUTCOME_TITLES)
            ablation_rows.append((f"`{name}`", *(f"{n:+}" if n else 0 for n in differences)))
        header = ("Signal removed", *OUTCOME_TITLES.values())
        yield "signal ablation", format_markdown_table(header, ablation_rows)

        results = {
            "Defaults": (defaults, ""),
            "Held out, searched from the defaults": cross_validate(rankers, DEFAULT_WEIGHTS),
            "All ±2": (sum_outcomes(rankers, UNIFORM_WEIGHTS), ""),
            "Held out, searched from ±2": cross_validate(rankers, UNIFORM_WEIGHTS),
            "All 0": (sum_outcomes(rankers, dict.fromkeys(DEFAULT_WEIGHTS, 0)), ""),
        }
        header = ("Weights", *OUTCOME_TITLES.values(), "Changes selected in most folds")
        rows = (
            (title, *(totals[key] for key in OUTCOME_TITLES), changes)
            for title, (totals, changes) in results.items()
        )
        yield "held-out networks", format_markdown_table(header, rows)
