"""The incidents depend on the traffic, and not on how it is stored or processed."""

import random
from functools import partialmethod

import pytest

from idskit.analysis import partitioning
from idskit.contracts.loader import ReadOptions
from tests.analysis.support import (
    START,
    add_beacon,
    add_port_scan,
    generate_mixed_traffic,
    list_leads,
    score_json,
)
from tests.traffic import Traffic, zeek

PARTITION_ROW_COUNT = 3500  # more than any one host has
SIDES = ("source", "target")


def remove_locations(report):
    """Return what `report` says of the traffic, without file names and row numbers."""
    incidents = [
        incident | {"files": None, "example": incident["example"] | {"file": None, "row": None}}
        for incident in report["incidents"]
    ]
    keys = ("rows_read", "alerts", "sources", "targets", "timeline", "analysis")
    return {"incidents": incidents} | {key: report[key] for key in keys}


def remove_run_details(report):
    return report | {"seconds": None, "command": None}


@pytest.fixture(scope="module")
def traffic():
    return generate_mixed_traffic()


@pytest.fixture(scope="module")
def log_directory(traffic, tmp_path_factory):
    return traffic.write_logs(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="module")
def expected(log_directory):
    report = remove_run_details(score_json(log_directory))
    assert len({lead["kind"] for lead in list_leads(report)}) == 10
    return report


def test_argument_order_changes_nothing(log_directory, expected):
    report = score_json(*sorted(log_directory.iterdir(), reverse=True))
    assert remove_run_details(report) == expected


def test_rows_shuffled_over_files_give_the_same_incidents(traffic, expected, tmp_path):
    for log, records in traffic.records.items():
        shuffled = random.Random(0).sample(records, len(records))
        for index in range(3):
            zeek.write_tsv(tmp_path / f"{index}.{log}.log", log, shuffled[index::3])
    assert remove_locations(score_json(tmp_path)) == remove_locations(expected)


def test_json_logs_give_the_same_incidents(traffic, expected, tmp_path):
    report = score_json(traffic.write_logs(tmp_path, "json"))
    assert remove_locations(report) == remove_locations(expected)


def test_block_size_changes_nothing(log_directory, expected, monkeypatch):
    initialize = partialmethod(ReadOptions.__init__, block_bytes=20_000)
    monkeypatch.setattr(ReadOptions, "__init__", initialize)
    assert remove_run_details(score_json(log_directory)) == expected


@pytest.fixture(scope="module")
def partitioned_reports(log_directory, tmp_path_factory):
    """The input paths, and their reports with one partition and with several."""
    background = Traffic(2)
    for index in range(9000):
        hosts = f"10.99.{index % 30}.{index % 199}", f"10.98.0.{index % 251}"
        background.add_connection(START + index / 5, *hosts, 443, 500, 3 * index)
    paths = log_directory, background.write_logs(tmp_path_factory.mktemp("background"))
    whole = score_json(*paths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitioning, "MAX_PARTITION_ROWS", PARTITION_ROW_COUNT)
        return paths, remove_run_details(whole), remove_run_details(score_json(*paths))


def test_partition_count_changes_no_finding(partitioned_reports):
    def remove_truncated_lists(report):
        return [
            incident | {f"{side}s": None for side in SIDES if incident[f"{side}_count"] > 32}
            for incident in report["incidents"]
        ]

    _, whole, partitioned = partitioned_reports
    assert remove_truncated_lists(partitioned) == remove_truncated_lists(whole)
    assert partitioned["analysis"] == whole["analysis"]


@pytest.mark.parametrize("max_memory_partition_count", [0, 1000])
def test_spilling_changes_nothing(partitioned_reports, monkeypatch, max_memory_partition_count):
    paths, _, expected = partitioned_reports
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", PARTITION_ROW_COUNT)
    monkeypatch.setattr(partitioning, "MAX_MEMORY_PARTITION_COUNT", max_memory_partition_count)
    assert remove_run_details(score_json(*paths)) == expected


def test_cluster_changes_nothing(partitioned_reports, dask_cluster, monkeypatch):
    paths, _, expected = partitioned_reports
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", PARTITION_ROW_COUNT)
    assert remove_run_details(score_json(*paths, "--cluster", dask_cluster.address)) == expected
    task_counts = dask_cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(task_counts.values()) >= 4


def add_heavy_scan(traffic):
    add_port_scan(traffic, port_count=6000)


def add_heavy_sweep(traffic):
    for index in range(6000):
        traffic.add_probe(START + index / 10, "10.0.0.1", f"10.9.{index // 200}.{index % 200}", 445)


def add_heavy_flood(traffic):
    for index in range(6000):
        traffic.add_probe(START + index / 500, f"45.9.{index // 200}.{index % 200}", "10.0.0.8", 80)


@pytest.mark.parametrize("add_attack", [add_heavy_scan, add_heavy_sweep, add_heavy_flood])
def test_host_larger_than_a_partition_keeps_its_id_and_totals(add_attack, tmp_path, monkeypatch):
    """Measurements and the score describe one part of it, and its peer counts are estimates."""
    add_attack(traffic := add_beacon(Traffic()))
    traffic.write_logs(tmp_path)
    keys = ("id", "kind", "flows", "bytes", "first", "last")

    def summarize_leads():
        leads = list_leads(score_json(tmp_path))
        return sorted([lead[key] for key in keys] for lead in leads)

    expected = summarize_leads()
    assert sorted(lead[keys.index("flows")] for lead in expected) == [60, 6000]
    monkeypatch.setattr(partitioning, "MAX_PARTITION_ROWS", 2000)
    assert summarize_leads() == expected
