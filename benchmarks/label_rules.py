"""Train on exported label rules, and on the publisher's labels, and test both on a third capture.

Usage: python -m benchmarks.label_rules [--validation]

With --validation, models of the first training capture are tested on the second.
"""

import gzip
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

import idskit
from benchmarks.harness import DATA_DIRECTORY
from idskit.analysis.labeling import FlowLabeler
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.records.labels import LabelNormalizer

SEEDS = range(5)
METRIC_NAMES = ("detection_rate", "false_alarm_rate", "roc_auc")


def get_log_path(number):
    return DATA_DIRECTORY / "zeek-labelled" / f"strato-{number}-mixed.conn.log.labeled.gz"


def remove_label_columns(path, output_path):
    """Write the Zeek log at `path` without its last two columns, which are the labels."""
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    (header,) = (line for line in lines if line.startswith("#fields"))
    assert all("label" in name for name in header.split("\t")[-2:]), header
    has_columns = [line[:1] != "#" or line.startswith(("#fields", "#types")) for line in lines]
    output_path.write_text(
        "".join(
            (line.rsplit("\t", 2)[0] if is_cut else line) + "\n"
            for line, is_cut in zip(lines, has_columns, strict=True)
        )
    )
    return output_path


def compare_label_sources(training_numbers, test_number, directory):
    """Print the test metrics with each source of labels."""
    labeled = list(map(get_log_path, training_numbers))
    unlabeled = [
        remove_label_columns(path, directory / f"{path.name[:10]}.log") for path in labeled
    ]
    # The captures are of different networks, so each is analyzed alone.
    exports = [path.with_suffix(".rules") for path in unlabeled]
    for path, export in zip(unlabeled, exports, strict=True):
        idskit.score(path, export=export, keep=False)
    (rules := directory / "case.rules").write_text("".join(path.read_text() for path in exports))
    lines = rules.read_text().splitlines(keepends=True)
    (ablated := directory / "ablated.rules").write_text(
        "".join(line for line in lines if not line.startswith("remaining to "))
    )
    print(f"\nTrained on {' and '.join(training_numbers)}, tested on {test_number}")
    options = {"task": "binary", "test": get_log_path(test_number), "home": directory}
    for title, paths, rule_option in (
        ("exported rules", unlabeled, {"label_rules": rules}),
        ("the same, with background probes as benign", unlabeled, {"label_rules": ablated}),
        ("publisher's labels", labeled, {}),
    ):
        results = [idskit.train(paths, "m", seed=seed, **options, **rule_option) for seed in SEEDS]
        print(title)
        for stats in (*results[0].report.training_files, *results[0].report.test_files):
            print(f"  {Path(stats.path).name}: {dict(stats.labels)}, {stats.unlabelled} unlabeled")
        for name in METRIC_NAMES:
            values = [getattr(result.metrics, name) for result in results]
            print(f"  {name}: {statistics.mean(values):.4f} ({min(values):.4f}-{max(values):.4f})")
    for path, source in zip(unlabeled, labeled, strict=True):
        pairs = Counter(zip(read_classes(path, rules), read_classes(source), strict=True))
        print(f"{path.name}, flows by the rules' class and the publisher's: {dict(pairs)}")


def read_classes(path, rules=None):
    """Return each flow's class, from `rules` or else from the file."""
    normalizer = LabelNormalizer()
    for file in InputCollection([path], ReadOptions()):
        if rules:
            FlowLabeler(rules, [path], ReadOptions(), normalizer).label_file(file)
        batches = file.read_batches("native", [], normalizer)
        classes = pl.concat(batch.frame[CLASS_COLUMN] for batch in batches)
    return classes.fill_null("unlabeled")


def main():
    split = (["008"], "010") if "--validation" in sys.argv else (["008", "010"], "011")
    with tempfile.TemporaryDirectory() as directory:
        compare_label_sources(*split, Path(directory))


if __name__ == "__main__":
    main()
