"""Score real captures with models of CICIDS2017, and publish the tables in docs/detection.md.

The models are cached, so a second run only scores.
"""

import argparse
import shutil
import sys
from collections import Counter
from pathlib import Path

import polars as pl

import idskit
from benchmarks.cases import ANY, CASE_SET_DIRECTORIES, Case, load_cases
from benchmarks.harness import (
    DATA_DIRECTORY,
    IDSKIT_COMMAND,
    PROJECT_ROOT,
    WORK_DIRECTORY,
    format_markdown_table,
    measure_command,
    update_docs_section,
)
from idskit.workflows.models.repository import StoredModel

DETECTION_PAGE = PROJECT_ROOT / "docs" / "detection.md"
MODEL_DIRECTORY = WORK_DIRECTORY / "capture-models"
RECIPES = ("default", "ae-dtnn", "sae-am", "dae-bilstm")
ANALYZERS = "Analyzers"
CAPTURE_PATTERN = "*.pcap*"
TRAINING_PATTERNS = ("cicids2017/by-class/*", "cicids2017/*k.csv.gz", "cicids2017/*benign*")


def ensure_model(recipe: str) -> Path:
    """Return the path of a binary model of `recipe` with default settings, training it once."""
    path = MODEL_DIRECTORY / f"{recipe}.idskit"
    if not path.exists():
        print(f"Training {recipe}", file=sys.stderr)
        env = {"IDSKIT_HOME": str(MODEL_DIRECTORY)}
        files = [file for glob in TRAINING_PATTERNS for file in sorted(DATA_DIRECTORY.glob(glob))]
        options = ["--recipe", recipe, "--task", "binary", "--name", recipe, "--device", "cpu"]
        measure_command([*IDSKIT_COMMAND, "train", *files, *options], 1, env)
        measure_command([*IDSKIT_COMMAND, "models", "export", recipe, path], 1, env)
    return path


def select_judged_flows(case: Case, flows: pl.DataFrame) -> pl.DataFrame:
    """Return the flows between the hosts of the case's activities, or all of a benign case."""

    def has_host(column: str, host: str) -> pl.Expr:
        return pl.lit(True) if host == ANY else pl.col(column) == host

    conditions = [
        has_host(actor_column, activity.actor) & has_host(target_column, activity.target)
        for activity in case.activities
        for actor_column, target_column in (("src", "dst"), ("dst", "src"))
    ]
    return flows.filter(pl.any_horizontal(conditions)) if conditions else flows


def score_case(case: Case, detector: idskit.Detector) -> tuple[Counter[str], int, int]:
    """Return the case's outcomes, its number of judged flows, and the alerts among those."""
    output_path = MODEL_DIRECTORY / "flows.parquet"
    try:
        result = detector.score(case.path, all=True, out=output_path, keep=False)
    except idskit.InputError as error:  # the build drops flows of one packet, which may be all
        print(f"{case.path.name}: {error}", file=sys.stderr)
        return case.count_outcomes([]), 0, 0
    flows = select_judged_flows(case, pl.read_parquet(output_path).filter(pl.col("score") >= 0))
    alert_count = int((flows["verdict"] != "benign").sum())
    return case.count_outcomes(result.report.leads), len(flows), alert_count


def describe_analyzer_outcome(outcomes: Counter[str], case: Case, is_found: bool) -> str:
    """Return the analyzers' result on one case, as a table cell."""
    if not case.activities:
        return f"{outcomes['false_leads']} false lead" + "s" * (outcomes["false_leads"] != 1)
    return "Found" if is_found else "Missed"


def format_totals(totals: Counter[str]) -> tuple[str, ...]:
    """Return the cells Solved, Found and False leads."""
    return (
        f"{totals['solved']} of {totals['attack_cases']}",
        f"{totals['found']} of {totals['activities']}",
        f"{totals['false_leads']} in {totals['benign_cases']} captures",
    )


def format_percent(count: float, total: float) -> str:
    """Return `count` as a percentage of `total`, or a dash if that is 0."""
    return f"{100 * count / total:.1f}" if total else "-"


def measure_captures(cases: list[Case]) -> tuple[str, str]:
    """Return the Markdown tables of the totals and of each capture."""
    detectors = {recipe: idskit.load(ensure_model(recipe)) for recipe in RECIPES}
    totals: dict[str, Counter[str]] = {name: Counter() for name in (ANALYZERS, *RECIPES)}
    case_rows = []
    for case in sorted(cases, key=lambda case: (not case.activities, case.path.name)):
        leads = idskit.score(case.path, keep=False).report.leads
        analyzer_outcomes = case.count_outcomes(leads)
        totals[ANALYZERS] += analyzer_outcomes
        is_found = any(item.is_found_by(lead) for item in case.activities for lead in leads)
        group, cells = "attack" if case.activities else "benign", []
        for recipe, detector in detectors.items():
            outcomes, flow_count, alert_count = score_case(case, detector)
            totals[recipe] += outcomes
            if flow_count:  # each capture has the same weight, or one flood would decide
                totals[recipe].update({group: 1, f"{group} rates": alert_count / flow_count})
            cells.append(format_percent(alert_count, flow_count))
        kinds = dict.fromkeys(item.kinds[0] for item in case.activities if item.kinds)
        traffic = ", ".join(kinds).replace("dns tunnel", "tunnel") or "benign"
        analyzer_cell = describe_analyzer_outcome(analyzer_outcomes, case, is_found)
        case_rows.append((f"`{case.path.name}`", traffic, f"{flow_count:,}", *cells, analyzer_cell))

    total_rows = [(ANALYZERS, "-", "-", "-", *format_totals(totals[ANALYZERS]))]
    for recipe in RECIPES:
        report, counts = _read_test_metrics(recipe), totals[recipe]
        total_rows.append(
            (
                f"`{recipe}`",
                f"{100 * report['detection_rate']:.1f} / {100 * report['false_alarm_rate']:.1f}",
                *(
                    format_percent(counts[f"{key} rates"], counts[key])
                    for key in ("attack", "benign")
                ),
                *format_totals(counts),
            )
        )
    total_header = (
        "Detector",
        "Own test rows: detected / false alarms",
        "Attack flows",
        "Benign flows",
    )
    case_header = ("Capture", "Traffic", "Flows", *(f"`{name}`" for name in RECIPES), ANALYZERS)
    return (
        format_markdown_table((*total_header, "Solved", "Found", "False leads"), total_rows),
        format_markdown_table(case_header, case_rows),
    )


def _read_test_metrics(recipe: str) -> dict[str, float]:
    return StoredModel.from_file(ensure_model(recipe)).bundle.record["metrics"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="discard the cached models")
    if parser.parse_args().fresh:
        shutil.rmtree(MODEL_DIRECTORY, ignore_errors=True)
    cases = load_cases(CASE_SET_DIRECTORIES["Development"])
    totals, details = measure_captures(
        [case for case in cases if any(case.path.glob(CAPTURE_PATTERN))]
    )
    update_docs_section(DETECTION_PAGE, "capture models", totals)
    update_docs_section(DETECTION_PAGE, "capture models by case", details)


if __name__ == "__main__":
    main()
