"""Measure the analyzers' detection quality, and publish the tables in docs/detection.md."""

import argparse
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import idskit
from benchmarks.attack_mixing import measure_mixing
from benchmarks.cases import CASE_SET_DIRECTORIES, Case, load_cases
from benchmarks.harness import PROJECT_ROOT, format_markdown_table, update_docs_section
from benchmarks.ranking_weights import measure_weights
from idskit.alerts.incidents.incident import Incident

DETECTION_PAGE = PROJECT_ROOT / "docs" / "detection.md"
PARTS = ("cases", "mixing", "weights")
PUBLIC_SERVER_CASE = "rita-droplet"


def list_errors(case: Case, incidents: Sequence[Incident]) -> Iterator[str]:
    """Yield a description of each false lead, and of each required activity that is not named."""
    leads = case.select_leads(incidents)
    if not case.activities:
        yield from (f"False lead: {lead.kind}, {lead.severity}" for lead in leads)
    for activity in case.required_activities:
        expected = " or ".join(activity.kinds)
        kinds = sorted({lead.kind for lead in leads if activity.is_found_by(lead)})
        if not kinds:
            yield f"Missed: {expected}"
        elif not any(map(activity.is_named_by, leads)):
            yield f"Found, not named: {expected}, reported as {' and '.join(kinds)}"


def measure_cases(case_sets: Mapping[str, Sequence[Case]]) -> Iterator[tuple[str, str]]:
    """Yield the name and the Markdown of the totals, and of the errors."""
    total_rows, lead_counts = [], {}
    error_counts: Counter[tuple[str, str, str]] = Counter()
    for title, cases in case_sets.items():
        totals: Counter[str] = Counter()
        for case in cases:
            leads = idskit.score(case.path, keep=False).report.leads
            totals += case.count_outcomes(leads)
            lead_counts[case.path.name] = len(leads)
            error_counts.update((title, case.path.name, text) for text in list_errors(case, leads))
        total_rows.append(
            (
                f"{title}, {len(cases)} cases",
                f"{totals['solved']} of {totals['attack_cases']}",
                *(f"{totals[key]} of {totals['activities']}" for key in ("found", "named")),
                f"{totals['false_leads']} ({totals['false_high']} high) "
                f"in {totals['benign_cases']} benign cases",
            )
        )
    table = format_markdown_table(("Set", "Solved", "Found", "Named", "False leads"), total_rows)
    yield (
        "cases",
        f"{table}\n\n`{PUBLIC_SERVER_CASE}`, three days of a public server, has "
        f"{lead_counts[PUBLIC_SERVER_CASE]} leads with its Internet scanners counted.",
    )
    error_rows = (
        (title, f"`{name}`", text, count) for (title, name, text), count in error_counts.items()
    )
    yield "case errors", format_markdown_table(("Set", "Case", "Error", "Count"), error_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parts = parser.parse_args().parts or PARTS
    case_sets = {title: load_cases(path) for title, path in CASE_SET_DIRECTORIES.items()}
    if "cases" in parts:
        for name, text in measure_cases(case_sets):
            update_docs_section(DETECTION_PAGE, name, text)
    if "mixing" in parts:
        benign_cases = [case for case in case_sets["Development"] if not case.activities]
        update_docs_section(DETECTION_PAGE, "mixing", measure_mixing(benign_cases))
    if "weights" in parts:
        for name, text in measure_weights([case for cases in case_sets.values() for case in cases]):
            update_docs_section(DETECTION_PAGE, name, text)


if __name__ == "__main__":
    main()
