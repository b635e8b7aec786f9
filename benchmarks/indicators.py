"""Measure what a million indicators add to `score`, for each type of indicator file."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    IDSKIT_COMMAND,
    PERFORMANCE_PAGE,
    WORK_DIRECTORY,
    format_markdown_table,
    measure_interleaved,
    update_docs_section,
)
from tests.traffic import write_large_conn_log

REPEAT_COUNT = 3


def generate_files(count: int) -> dict[str, Callable[[], str]]:
    """Return a function that builds each file's text, by title."""
    random = np.random.default_rng(0)
    octets = random.integers((11, 0, 0, 1), (100, 256, 256, 255), (count, 4)).tolist()
    addresses = [".".join(map(str, row)) for row in octets]
    domains = [f"{value:x}.example.com" for value in random.integers(1 << 40, size=count).tolist()]
    mixed = [*addresses[::2], *domains[::2]]

    def format_stix() -> str:
        objects = [
            {
                "type": "indicator",
                "id": f"indicator--{index}",
                "pattern": f"[ipv4-addr:value = '{address}']",
            }
            for index, address in enumerate(addresses)
        ]
        return json.dumps({"type": "bundle", "objects": objects})

    def format_misp() -> str:
        attributes = [{"type": "domain", "value": name, "to_ids": True} for name in domains]
        return json.dumps({"Event": {"Attribute": attributes}})

    return {
        "Addresses": lambda: "\n".join(addresses),
        "Networks": lambda: "\n".join(f"{text}/{20 + len(text) % 9}" for text in addresses),
        "Domains": lambda: "\n".join(domains),
        "Addresses and domains, defanged": lambda: "\n".join(mixed).replace(".", "[.]"),
        "Hosts file": lambda: "\n".join(f"0.0.0.0 {name}" for name in domains),
        "URLs": lambda: "\n".join(f"http://{host}/files/a.exe" for host in mixed),
        "CSV": lambda: "indicator,type,note\n" + "".join(f"{text},host,c2\n" for text in mixed),
        "MISP JSON": format_misp,
        "STIX 2.1": format_stix,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--indicators", type=int, default=1_000_000)
    parser.add_argument("--rows", type=int, default=200_000, help="of the log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        log_path = write_large_conn_log(Path(directory) / "conn.log", "office", options.rows)
        commands = {"None": [*IDSKIT_COMMAND, "score", log_path]}
        for index, (title, build_text) in enumerate(generate_files(options.indicators).items()):
            (path := Path(directory) / f"{index}.txt").write_text(build_text())
            commands[title] = [*commands["None"], "--iocs", path]
        runs = measure_interleaved(commands, REPEAT_COUNT)
    rows = [
        (
            title,
            f"{run.seconds:.2f}",
            f"{run.seconds - runs['None'].seconds:.2f}",
            f"{run.peak_megabytes:,.0f}",
        )
        for title, run in runs.items()
    ]
    header = (f"{options.indicators:,} indicators", "Seconds", "Added seconds", "Peak MB")
    update_docs_section(PERFORMANCE_PAGE, "indicators", format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
