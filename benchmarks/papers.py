"""Run the three papers' plans, and copy their tables into docs/papers.md.

Finished runs are stored, so an interrupted benchmark resumes.
"""

import argparse
import shutil

import idskit
from benchmarks.harness import DATA_DIRECTORY, PROJECT_ROOT, WORK_DIRECTORY, update_docs_section

RESULTS_DIRECTORY = WORK_DIRECTORY / "papers"
PAPERS_PAGE = PROJECT_ROOT / "docs" / "papers.md"

ACCURACY = ("Model", "Accuracy, %")
CLAIM = ("Data", "Task", *ACCURACY, "Claimed accuracy, %", "Gap accuracy, %")
QUALITY = (*ACCURACY, "Macro-F1", "False alarm rate, %")
COSTS = ("Model", "Fit, CPU s", "Scoring, µs/row", "Graphs, kB", "Tensors per 128 rows, kB")
# The published columns, by plan and table. The page has the marker "PLAN TABLE" for each.
COLUMNS = {
    "ae-dtnn": {
        "claims": CLAIM,
        "leak-free": ("Data", "Task", *QUALITY),
        "baselines": QUALITY,
        "baselines.costs": COSTS,
        "steps": QUALITY,
    },
    "sae-am": {
        "claims": CLAIM,
        "leak-free": ("Data", "Task", *QUALITY),
        "ablations": QUALITY,
        "sweeps": (*ACCURACY, "Reconstruction loss"),
    },
    "dae-bilstm": {
        "claims": (*ACCURACY, "Detection rate, %", "ROC AUC"),
        "baselines": (*ACCURACY, "Detection rate, %", "ROC AUC"),
        "reconstruction": ("Model", "Reconstruction loss"),
    },
}


def select_columns(markdown: str, titles: tuple[str, ...]) -> str:
    """Return the Markdown table with only the columns in `titles`, and without its footnotes."""
    rows = [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|")]
    indices = list(map(rows[0].index, titles))
    return "\n".join(f"| {' | '.join(row[index] for index in indices)} |" for row in rows)


def publish_tables(plan_name: str) -> None:
    """Copy the tables of the finished plan into the page."""
    for table_name, titles in COLUMNS[plan_name].items():
        path = RESULTS_DIRECTORY / plan_name / "tables" / f"{table_name}.md"
        table = select_columns(path.read_text("utf-8"), titles)
        update_docs_section(PAPERS_PAGE, f"{plan_name} {table_name}", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="*", choices=COLUMNS, help="by default, all")
    parser.add_argument("--fresh", action="store_true", help="delete the stored runs first")
    arguments = parser.parse_args()
    for name in arguments.plans or COLUMNS:
        if arguments.fresh:
            shutil.rmtree(RESULTS_DIRECTORY / name, ignore_errors=True)
        plan_path = PROJECT_ROOT / "plans" / f"{name}.toml"
        result = idskit.experiment(
            plan_path, DATA_DIRECTORY, RESULTS_DIRECTORY / name, device="cpu"
        )
        if result.report.failures:
            raise SystemExit("\n".join(map(str, result.report.failures)))
        publish_tables(name)


if __name__ == "__main__":
    main()
