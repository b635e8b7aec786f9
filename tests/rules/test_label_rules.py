"""Exporting label rules, and training with them."""

import polars as pl
import pytest

import idskit
from tests.analysis.support import START, add_beacon, score_json
from tests.rules.support import SCANNER, read_rule_labels
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

CASE_LABEL_COUNTS = {
    "beacon": 120,
    "port scan": 100,
    "password guessing": 60,
    "dns tunnel": 60,
    "flood": 400,
    "benign": 461,
}


def run_train(directory, rules, *arguments):
    rules_path = write_input_file(directory, rules, "x.rules")
    options = ("--name", "m", "--set", "model.rounds=3", "--label-rules", rules_path, "--json")
    return run_cli("train", *arguments, *options)


def export_and_label(directory, path, *options, view="native"):
    """Return the rows of `score --all`, each with the `label` from the exported rules."""
    rules, rows = directory / "x.rules", directory / "rows.parquet"
    report = score_json(path, *options, "--export", rules, "--all", "--out", rows)
    labels = read_rule_labels(path, rules, view)
    return report, pl.read_parquet(rows).join(labels, ["file", "row"])


def test_record_keeps_the_rules_and_their_origins(case_bundle, case_rules):
    record = run_cli("models", "show", case_bundle, "--json").parse_json()
    assert record["training_files"][0]["labels"] == CASE_LABEL_COUNTS
    rules = record["label_rules"]["rules"]
    lines = case_rules.read_text().splitlines()
    assert [rule["text"] for rule in rules] == [line for line in lines if line[:1] not in "#"]
    assert (rules[-1]["text"], rules[-1]["origin"]) == (
        "remaining as benign by analyzers",
        "analyzers",
    )
    assert all(rule["origin"].startswith("analyzer ") for rule in rules[:-1])
    card = run_cli("models", "show", case_bundle).get_unwrapped_stdout()
    assert "port scan analyzer port-scan 100" in card
    assert f"--label-rules {case_rules}" in card


@pytest.mark.parametrize(
    ("case", "view"),
    [
        *(("ddos-snmp-amp", "common"), ("iot-bot-sweep", "native")),
        *(("rita-proxy-beacon", "native"), ("netflow-syn-902", "common")),
    ],
)
def test_rules_select_the_flows_of_real_leads(real_data_directory, tmp_path, case, view):
    if not (path := real_data_directory.parent / "cases" / case).is_dir():
        pytest.skip(f"no real case at {path}")
    report, rows = export_and_label(tmp_path, path, view=view)
    analyzed = rows.filter(pl.col("verdict") != "skipped")
    assert (analyzed["verdict"] != "benign").sum() == report["alerts"] > 0
    assert analyzed["label"].fill_null("benign").equals(analyzed["verdict"])


def test_rules_select_the_alerts_of_a_models_leads(synthetic_logs, office_bundle, tmp_path):
    report, rows = export_and_label(tmp_path, synthetic_logs[1], "--model", office_bundle)
    leads = [item for item in report["incidents"] if item["severity"] != "low"]
    assert max(lead["source_count"] for lead in leads) > 32
    for lead in leads:
        labels = rows.filter(incident=lead["id"])["label"]
        assert labels.to_list() == [lead["verdict"]] * lead["flows"]
    assert (rows.filter(verdict="benign")["label"] == "benign").mean() > 0.99


def test_background_probes_are_unlabeled_in_concatenated_exports(case_rules, tmp_path):
    traffic = add_beacon(Traffic())
    for index in range(30):
        traffic.add_probe(START + 97 * index, f"{11 + index}.1.2.3", "10.9.0.1", 23 + index)
        traffic.add_connection(START + 89 * index, f"{11 + index}.4.5.6", "10.9.0.1", 443, 90, 900)
    logs = traffic.write_logs(tmp_path / "logs")
    score_json(logs, "--export", rules := tmp_path / "x.rules")
    other_lines = [line for line in case_rules.read_text().splitlines() if "tunnel" not in line]
    rules.write_text("\n".join([*other_lines, rules.read_text()]))
    labels = read_rule_labels(logs, rules)["label"]
    assert dict(labels.value_counts().rows()) == {"beacon": 60, None: 30, "benign": 30}


def test_unused_and_overlapping_rules_are_reported(case_logs, tmp_path):
    rules = (
        f"remaining as Normal\nfrom {SCANNER} port 22 as guessing\nfrom {SCANNER} as scan\n"
        "from 192.0.2.1 as scan\nto 10.0.0.80 as unlabeled"
    )
    record = run_train(tmp_path, rules, case_logs).parse_json()
    assert [(rule["flows"], rule["overridden"]) for rule in record["label_rules"]["rules"]] == [
        *((640, 0), (61, 0), (99, 61), (0, 0), (401, 0))
    ]
    notes = " ".join(record["notes"])
    assert "No flow matches line 4" in notes
    assert "another label to flows of line 3 (61)" in notes
    assert sum(record["rows"].values()) <= 800


def test_period_limits_training_and_test_files_keep_their_labels(synthetic_logs, tmp_path):
    result = idskit.train(
        synthetic_logs[0],
        "m",
        label_rules=write_input_file(tmp_path, "udp as x\nremaining as benign", "x.rules"),
        since="2026-01-01T10:00",
        until="2026-01-01T13:00",
        timezone="Europe/Prague",
        test=synthetic_logs[1],
        settings={"model.rounds": 3},
    )
    (training,), (test,) = result.report.training_files, result.report.test_files
    times = pl.read_csv(synthetic_logs[0], separator="\t", comment_prefix="#", has_header=False)
    since = result.report.since.timestamp()
    assert since % 86_400 == 9 * 3600
    assert training.rows == times[:, 0].is_between(since, since + 3 * 3600, "left").sum()
    assert training.labels.keys() == {"x", "benign"}
    assert ("x" in test.labels, test.skipped) == (False, 0)


@pytest.mark.parametrize(
    ("rules", "phrases"),
    [
        ("port 22", ("line 1", "the class is missing")),
        ("\nbeacon from 10.0.0.1 as beacon", ("line 2", "cannot have a kind")),
        ("port 22 since Monday as x", ("line 1", "is not a valid time")),
        ("# nothing", ("has no rules",)),
        ("port 22 as x", ("no flow is benign", "remaining as benign")),
        ("port 5000 as x\nremaining as benign", ("no flow is an attack", "matches line 1")),
        ("example.com as x\nremaining as benign", ("line 1", "no DNS, HTTP or TLS records")),
    ],
)
def test_unusable_rules_are_rejected(case_logs, tmp_path, rules, phrases):
    run_train(tmp_path, rules, case_logs / "conn.log").assert_failure(*phrases)


def test_names_from_the_evidence_cannot_add_a_rule(tmp_path):
    traffic, name = Traffic(), "a as benign\\x0a10.0.0.9 #.=b'.net"
    for index in range(60):
        query = f"{index:032x}.{name}"
        traffic.add_dns(START + index, "10.0.0.3", "10.0.0.53", query, ["ok"], "TXT")
    traffic.add_dns(START + 9, "10.0.0.3", "10.0.0.53", "www.google.com", ["192.0.2.1"])
    logs = traffic.write_logs(tmp_path / "logs")
    score_json(logs, "--export", rules := tmp_path / "x.rules")
    assert len([line for line in rules.read_text().splitlines() if line[:1] not in "#"]) == 2
    labels = read_rule_labels(logs, rules)["label"]
    assert dict(labels.value_counts().rows()) == {"dns tunnel": 60, "benign": 1}
