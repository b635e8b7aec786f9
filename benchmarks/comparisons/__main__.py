"""Time idskit beside its alternatives, as whole processes, and rewrite the table of goals."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.comparisons import evidence, models
from benchmarks.comparisons.comparison import HEADER
from benchmarks.harness import (
    PERFORMANCE_PAGE,
    WORK_DIRECTORY,
    format_markdown_table,
    update_docs_section,
)

GROUPS = {
    "scoring": models.compare_scoring,
    "network": models.compare_network,
    "training": models.compare_training,
    "files": evidence.compare_small_files,
    "captures": evidence.compare_capture_tools,
    "pivots": evidence.compare_pivots,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"print only these, of {', '.join(GROUPS)}")
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    table_rows = []
    for name in options.groups or GROUPS:
        with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
            os.environ["IDSKIT_HOME"] = directory
            for comparison in GROUPS[name](Path(directory), options.rows):
                table_rows.append(comparison.format_row())
                print(*table_rows[-1], sep=" | ", flush=True)
    if not options.groups:
        table = format_markdown_table(HEADER, table_rows)
        update_docs_section(PERFORMANCE_PAGE, "comparisons", table)


main()
