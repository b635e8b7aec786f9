import random
from collections import defaultdict

import polars as pl

from idskit.contracts.loader import ReadOptions
from idskit.flows.enrichment import host_features
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from tests.support import (
    format_delimited,
    make_netflow_rows,
    run_cli,
    score_all_rows,
    write_input_file,
)


def read_host_features(path, **options):
    for file in InputCollection([path], ReadOptions(**options)):
        batches = file.read_batches(
            "native", list(host_features.FEATURE_EXPRESSIONS), LabelNormalizer(), ["id"]
        )
        frame = pl.concat(batch.frame for batch in batches)
    return frame.select("#id", *host_features.FEATURE_EXPRESSIONS)


def write_shuffled_log(log, directory):
    lines = log.read_text().splitlines()
    return write_input_file(
        directory, "\n".join(lines[:3] + random.Random(0).sample(lines[3:], len(lines) - 3))
    )


def test_features_match_reference_implementation(synthetic_logs):
    records = [line.split("\t") for line in synthetic_logs[0].read_text().splitlines()[3:]]
    by_source, by_destination = defaultdict(list), defaultdict(list)
    for record in records:
        by_source[record[2], float(record[0]) // 60].append(record)
        by_destination[record[4], float(record[0]) // 3600].append(record)
    features = read_host_features(synthetic_logs[0])
    for record, row in list(zip(records, features.iter_rows(named=True), strict=True))[::41]:
        sent = by_source[record[2], float(record[0]) // 60]
        assert row["src_flows_per_minute"] == len(sent)
        assert row["src_ports_per_minute"] == len({other[5] for other in sent})
        assert row["src_unanswered_per_minute"] == sum(other[16] == "0" for other in sent) / len(
            sent
        )
        received = by_destination[record[4], float(record[0]) // 3600]
        assert row["dst_peers_per_hour"] == len({other[2] for other in received})


def test_features_do_not_depend_on_line_order(synthetic_logs, tmp_path):
    assert (
        read_host_features(write_shuffled_log(synthetic_logs[0], tmp_path))
        .sort("#id")
        .equals(read_host_features(synthetic_logs[0]).sort("#id"))
    )


def test_features_span_windows_and_do_not_depend_on_block_size(synthetic_logs, monkeypatch):
    expected = read_host_features(synthetic_logs[0])
    monkeypatch.setattr(host_features, "WINDOW_ROWS", 4000)  # exceeds the row count of any hour
    assert read_host_features(synthetic_logs[0], block_bytes=30_000).equals(expected)
    monkeypatch.setattr(host_features, "WINDOW_ROWS", 500)
    assert read_host_features(synthetic_logs[0], block_bytes=30_000).equals(
        read_host_features(synthetic_logs[0])
    )


def test_site_recipe_has_same_metrics_in_training_and_scoring(synthetic_logs, tmp_path):
    options = [
        "--recipe",
        "site",
        "--recipe",
        "lightgbm",
        "--test",
        synthetic_logs[1],
        "--set",
        "model.rounds=20",
    ]
    site, baseline = run_cli(
        "train", synthetic_logs[0], "--name", "m", *options, "--json"
    ).parse_json()["runs"]
    assert set(site["columns"]) - set(baseline["columns"]) == set(host_features.FEATURE_EXPRESSIONS)
    assert (
        run_cli("score", synthetic_logs[1], "--model", "m@1", "--json").parse_json()["metrics"]
        == site["metrics"]
    )
    ordered_scores, shuffled_scores = (
        score_all_rows(path, "m@1", tmp_path)
        for path in (synthetic_logs[1], write_shuffled_log(synthetic_logs[1], tmp_path))
    )
    assert ordered_scores.drop("row").sort("id").equals(shuffled_scores.drop("row").sort("id"))


def test_site_recipe_requires_addresses_and_timestamps(tmp_path):
    path = write_input_file(tmp_path, format_delimited(make_netflow_rows(100)))
    run_cli("train", path, "--name", "m", "--recipe", "site").assert_failure("addresses, times")
