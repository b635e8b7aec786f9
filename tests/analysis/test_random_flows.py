"""Arbitrary flows give a report or a clear error, and never an exception."""

import json
import random
import re

import pytest

from tests.analysis.support import START
from tests.support import run_cli
from tests.traffic import Traffic, zeek

HOSTS = ["10.0.0.1", "203.0.113.1", "2001:db8::1", "::ffff:10.0.0.2", "host.example", "0.0.0.0"]
VALUES_BY_TYPE = {
    "time": [0.0, -1.0, START, 4e9, 2.5e11],
    "addr": [*HOSTS, "fe80::1%eth0", "224.0.0.1", "10.0."],
    "port": [0, 22, 53, 80, 4444, 65535],
    "count": [0, 1, 3, 1500, -5, 2**31, 2**53, 2**63 - 1],
    "interval": [0.0, 1e-6, 4000.0, -3.0, 1e18],
    "bool": [True, False],
    "enum": ["tcp", "udp", "icmp", "unknown_transport"],
    "string": ["", ".", "a..com", "*.com", "é" * 300 + ".com", "[::1]:80", "{0}", "POST", "/login"],
    "vector[string]": [HOSTS, [""]],
}
VALUES_BY_FIELD = {
    "conn_state": ["SF", "S0", "REJ", "OTH"],
    "history": ["ShADadFf", "S", "Sr", "^d"],
    "service": ["dns", "ssh", "ssl,http"],
}


def draw_records(rng, log, row_count):
    """Return periodic runs of similar records, so that the values also reach findings."""
    choices = {
        name: VALUES_BY_FIELD.get(name) or VALUES_BY_TYPE.get(dtype, [None])
        for name, dtype in zeek.SCHEMAS[log].items()
        if name == "ts" or name.startswith("id.") or rng.random() > 0.1
    }
    records = []
    for index in range(row_count):
        if index % 40 == 0:
            base = {name: rng.choice(values) for name, values in choices.items()}
            period, varied = rng.choice([0, 0.01, 60]), rng.choice(list(choices))
        record = base | {"ts": base["ts"] + period * (index % 40), "id.orig_p": 40_000 + index}
        record[varied] = rng.choice([None, *choices[varied]])
        records.append(record)
    return records


@pytest.mark.parametrize("seed", range(12))
def test_random_records_are_all_accounted_for(seed, tmp_path):
    rng, row_count = random.Random(seed), 1 if seed < 3 else 1200
    (log_directory := tmp_path / "logs").mkdir()
    for log in zeek.SCHEMAS:
        records = draw_records(rng, log, row_count)
        if log == "conn":  # at least one valid row
            records[0] = Traffic().add_connection(START, *rng.sample(HOSTS, 2), 80)
        zeek.write_tsv(log_directory / f"{log}.log", log, records)
    outputs = ("--out", tmp_path / "flows.csv", "--all", "--html", tmp_path / "report.html")
    stdout = run_cli("score", log_directory, *outputs, "--json").assert_success().stdout
    report = json.loads(stdout, parse_constant=pytest.fail)
    analysis = report["analysis"]
    flow_count = sum(analysis["directions"].values()) + sum(analysis["excluded"].values())
    (conn_stats,) = (file for file in report["files"] if file["path"].endswith("conn.log"))
    assert flow_count + conn_stats["skipped"] == row_count


@pytest.mark.parametrize("seed", range(6))
def test_missing_columns_give_a_report_or_a_clear_error(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "conn.log"
    records = draw_records(rng, "conn", 400)
    absent = rng.sample([name for name in records[0] if not name.endswith("_h")], 2 + 2 * seed)
    zeek.write_json(path, "conn", [record | dict.fromkeys(absent) for record in records])
    result = run_cli("score", path, "--format", "zeek", "--json")
    if result.exit_status:
        result.assert_failure()
        assert re.search("lack the field|no header with columns such as", result.stderr)
    else:
        assert result.parse_json()["rows_read"] == 400
