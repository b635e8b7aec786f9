"""--allow, --since, --until and --fail-on-alert."""

import ipaddress
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.support import run_cli, score_all_rows, write_input_file

SCANNER, SERVER = "203.0.113.7", "10.0.0.5"


def is_in_network(address, network):
    return ipaddress.ip_address(address) in ipaddress.ip_network(network)


# Each allowlist rule, with a predicate for the alerts that it should suppress.
PREDICATES_BY_RULE = {
    SCANNER: lambda alert: alert["src"] == SCANNER,
    SERVER: lambda alert: alert["dst"] == SERVER,
    f"from {SERVER}": lambda alert: False,
    "192.0.2.77/26": lambda alert: is_in_network(alert["src"], "192.0.2.64/26"),
    f"from tcp {SERVER}": lambda alert: False,
    f"from {SCANNER}:40000-50000": lambda alert: (
        alert["src"] == SCANNER and 40_000 <= alert["sport"] <= 50_000
    ),
    f"{SCANNER}:80": lambda alert: False,
    "22": lambda alert: alert["dport"] == 22,
    "Port 20-80": lambda alert: 20 <= alert["dport"] <= 80,
    "udp/80": lambda alert: False,
    "80/tcp": lambda alert: alert["dport"] == 80,
    "10.0.0.8:80": lambda alert: (alert["dst"], alert["dport"]) == ("10.0.0.8", 80),
    "10.0.0.8,80": lambda alert: (alert["dst"], alert["dport"]) == ("10.0.0.8", 80),
    f"{SCANNER} -> 10.0.0.0/8 tcp port 1-99": lambda alert: (
        alert["src"] == SCANNER and alert["dport"] < 100
    ),
}


@pytest.mark.parametrize("rule", PREDICATES_BY_RULE)
def test_allowlisted_alerts_are_suppressed_and_counted(
    rule, synthetic_logs, office_bundle, tmp_path
):
    all_alerts = score_all_rows(synthetic_logs[1], office_bundle, tmp_path).filter(
        pl.col("verdict") != "benign"
    )
    expected_rows = [
        alert["row"]
        for alert in all_alerts.iter_rows(named=True)
        if not PREDICATES_BY_RULE[rule](alert)
    ]
    allowlist_path = write_input_file(
        tmp_path, f"\ufeff# known\r\n\r\n {rule}  # a reason\r\n", "allow.txt"
    )
    command = ("score", synthetic_logs[1], "--model", office_bundle, "--allow", allowlist_path)
    report = run_cli(*command, "--out", tmp_path / "a.csv", "--json").parse_json()
    assert pl.read_csv(tmp_path / "a.csv")["row"].to_list() == expected_rows
    assert (
        report["alerts"]
        == sum(incident["flows"] for incident in report["incidents"])
        == len(expected_rows)
    )
    assert (
        report["suppressed"]
        == len(all_alerts) - len(expected_rows)
        == report["allow"]["suppressed"].get(rule, 0)
    )


@pytest.mark.parametrize(
    ("rule", "suppressed"),
    [("2001:DB8::/32", 700), ("from [2001:db8::7]:1-65535", 700), ("ff00::/8", 0)],
)
def test_ipv6_rules_match_only_valid_addresses(
    rule, suppressed, synthetic_logs, office_bundle, tmp_path
):
    log = (
        synthetic_logs[1]
        .read_text()
        .replace(f"\t{SCANNER}\t", "\t2001:db8::7\t")
        .replace("\t10.0.0.8\t", "\t-\t")
    )
    allowlist_path = write_input_file(tmp_path, rule.encode("utf-16"), "allow.txt")
    report = run_cli(
        "score",
        write_input_file(tmp_path, log),
        "--model",
        office_bundle,
        "--allow",
        allowlist_path,
        "--json",
    )
    assert report.parse_json()["suppressed"] == suppressed


def test_suppressed_flow_keeps_verdict_and_lists_rule(synthetic_logs, office_bundle, tmp_path):
    allowlist_path = write_input_file(tmp_path, f"{SCANNER}\n{SERVER}\n", "allow.txt")
    rows = score_all_rows(synthetic_logs[1], office_bundle, tmp_path, "--allow", allowlist_path)
    assert rows.drop_nulls("allowed_by")["incident"].count() == 0
    assert rows.drop("allowed_by", "incident").equals(
        score_all_rows(synthetic_logs[1], office_bundle, tmp_path).drop("incident")
    )
    assert rows.drop_nulls("allowed_by").select("src", "allowed_by").unique().rows() == [
        (SCANNER, SCANNER)
    ]
    assert (
        f"700 more alerts, by rule: {SCANNER} (700)"
        in run_cli(
            "score", synthetic_logs[1], "--model", office_bundle, "--allow", allowlist_path
        ).get_unwrapped_stdout()
    )


@pytest.mark.parametrize(
    "rule", ["printer", "10.0.0.1 10.0.0.2", "0.0.0.0/0", "port 70000", "from", "10.0.0.256"]
)
def test_invalid_rule_is_rejected_with_line_number(rule, synthetic_logs, office_bundle, tmp_path):
    allowlist_path = write_input_file(tmp_path, f"10.0.0.1\n{rule}\n", "allow.txt")
    run_cli(
        "score", synthetic_logs[1], "--model", office_bundle, "--allow", allowlist_path
    ).assert_failure("allow.txt, line 2")


def test_flows_outside_time_range_are_skipped_and_counted(synthetic_logs, office_bundle, tmp_path):
    all_rows = score_all_rows(synthetic_logs[1], office_bundle, tmp_path)
    since, until = all_rows["start"][100], datetime(2026, 1, 2, 11, tzinfo=UTC)
    range_options = ("--since", since.isoformat(), "--until", "2026-01-02 12:00+01:00")
    rows_in_range = all_rows.filter(pl.col("start").is_between(since, until, closed="left"))
    rows = score_all_rows(synthetic_logs[1], office_bundle, tmp_path, *range_options)
    assert len(rows) == len(all_rows)
    scored_rows = rows.filter(pl.col("verdict") != "skipped")
    assert scored_rows.drop("incident").equals(rows_in_range.drop("incident"))
    report = run_cli(
        "score", synthetic_logs[1], "--model", office_bundle, *range_options, "--json"
    ).parse_json()
    assert (report["rows_read"], report["rows_scored"]) == (len(all_rows), len(rows_in_range))
    assert sum(bucket["flows"] for bucket in report["timeline"]) == len(rows_in_range)
    assert sum(bucket["alerts"] for bucket in report["timeline"]) == report["alerts"] > 0


def test_time_range_uses_timezone_without_warnings(synthetic_logs, office_bundle):
    options = (
        "--model",
        office_bundle,
        "--since",
        "2026-01-02T12:00",
        "--timezone",
        "Europe/Prague",
    )
    text = run_cli("score", synthetic_logs[0].parent, *options).get_unwrapped_stdout()
    assert "from 2026-01-02 11:00:00 UTC" in text
    assert "Skipped" not in text
    assert "contains no flows" not in text


def test_invalid_or_empty_time_range_fails(synthetic_logs, office_bundle, tmp_path):
    command = ("score", synthetic_logs[1], "--model", office_bundle)
    run_cli(*command, "--since", "2030-01-01").assert_failure(
        "Nothing was scored", "outside the period"
    )
    run_cli(*command, "--since", "01/02/2026").assert_failure("is not a valid time")
    run_cli(*command, "--since", "2026-01-03", "--until", "2026-01-02").assert_failure("earlier")
    log_without_timestamps = write_input_file(
        tmp_path, synthetic_logs[1].read_text().replace("\tts\t", "\tother\t")
    )
    run_cli(
        "score", log_without_timestamps, "--model", office_bundle, "--until", "2030-01-01"
    ).assert_failure("has no timestamps")


def test_fail_on_alert_exits_4_after_writing_report(synthetic_logs, office_bundle, tmp_path):
    command = ("score", synthetic_logs[1], "--model", office_bundle, "--fail-on-alert")
    result = run_cli(*command, "--out", tmp_path / "a.csv")
    assert (result.exit_status, "Chain of custody" in result.stdout) == (4, True)
    assert (tmp_path / "a.csv").exists()
    run_cli(*command, "--allow", write_input_file(tmp_path, "10.0.0.0/8")).assert_success()
