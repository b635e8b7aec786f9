"""Allow lists with kinds, ids and domains, and the `allow_rule` of each incident."""

import polars as pl
import pytest

from tests.analysis.support import CLIENT, CONTROLLER, SERVER, list_leads, score_json
from tests.rules.support import FLOOD_VICTIM, INFECTED_HOST, NAMED_SERVER, SCANNER, SSH_SERVER
from tests.support import run_cli, write_input_file


def score_with_rules(directory, rules, *arguments):
    allowlist_path = write_input_file(directory, "\n".join(rules), "allow.txt")
    return score_json(*arguments, "--allow", allowlist_path)


def assert_rules_remove_only_their_incidents(directory, incidents, *arguments):
    rules = list(dict.fromkeys(incident["allow_rule"] for incident in incidents))
    for pasted in (rules[::2], rules[1::2]):
        report = score_with_rules(directory, pasted, *arguments)
        assert [(item["id"], item["score"], item["flows"]) for item in report["incidents"]] == [
            (item["id"], item["score"], item["flows"])
            for item in incidents
            if item["allow_rule"] not in pasted
        ]
        assert report["allow"]["suppressed"].keys() == set(pasted)


def test_allow_rule_has_the_kind_hosts_and_service(case_report):
    assert {lead["allow_rule"] for lead in list_leads(case_report)} == {
        f"beacon from {CLIENT} to {CONTROLLER} tcp port 4444",
        f"beacon from {INFECTED_HOST} to {NAMED_SERVER} tcp port 80",
        f"port scan from {SCANNER} to {SERVER} tcp",
        f"password guessing from {SCANNER} to {SSH_SERVER} tcp port 22",
        "dns tunnel from 10.0.0.3 to example-tunnel.net udp port 53",
        f"flood to {FLOOD_VICTIM} tcp port 80",
    }


@pytest.mark.parametrize("options", [(), ("--analyzers", "all")])
def test_pasted_rules_with_a_model(case_logs, case_bundle, tmp_path, options):
    arguments = (case_logs, "--model", case_bundle, *options)
    incidents = score_json(*arguments)["incidents"]
    assert len(incidents) >= 6
    assert_rules_remove_only_their_incidents(tmp_path, incidents, *arguments)


@pytest.mark.parametrize("case", ["trickbot-week", "ddos-snmp-amp", "rita-proxy-beacon"])
def test_pasted_rules_on_real_cases(real_data_directory, tmp_path, case):
    if not (path := real_data_directory.parent / "cases" / case).is_dir():
        pytest.skip(f"no real case at {path}")
    assert_rules_remove_only_their_incidents(tmp_path, score_json(path)["incidents"], path)


def test_rules_for_the_same_rows_are_each_counted(case_logs, tmp_path):
    arguments = (case_logs, "--iocs", write_input_file(tmp_path, CONTROLLER, "iocs.txt"))
    ids = [item["id"] for item in list_leads(score_json(*arguments), CLIENT)]
    rules = [f"incident {incident_id}" for incident_id in ids]
    report = score_with_rules(tmp_path, rules, *arguments)
    assert (list(report["allow"]["suppressed"].values()), report["notes"]) == ([60, 60], [])


def test_kind_leaves_other_behavior_of_the_host_and_marks_its_rows(case_logs, tmp_path):
    rule, output = f"port scan from {SCANNER}", tmp_path / "rows.parquet"
    report = score_with_rules(tmp_path, [rule], case_logs, "--all", "--out", output)
    assert [lead["kind"] for lead in list_leads(report, SCANNER)] == ["password guessing"]
    assert report["allow"]["suppressed"] == {rule: 100}
    assert pl.read_parquet(output)["allowed_by"].drop_nulls().to_list() == [rule] * 100


def test_suppressed_incident_of_a_model_leaves_every_total(case_logs, case_bundle, tmp_path):
    arguments, output = (case_logs, "--model", case_bundle), tmp_path / "rows.parquet"
    before = score_json(*arguments)
    (flood,) = (item for item in before["incidents"] if item["kind"] == "flood")
    after = score_with_rules(tmp_path, [f"incident {flood['id']}"], *arguments, "--out", output)
    assert after["suppressed"] == flood["flows"] == before["alerts"] - after["alerts"]
    assert sum(bucket["alerts"] for bucket in after["timeline"]) == after["alerts"]
    assert len(pl.read_parquet(output)) == after["alerts"]
    assert FLOOD_VICTIM not in [host["address"] for host in after["targets"]]


def test_domains_suppress_a_models_alerts(case_logs, case_bundle, tmp_path):
    rules = ["bad-example.net", "example-tunnel.net", "unused.example.org"]
    report = score_with_rules(tmp_path, rules, case_logs, "--model", case_bundle)
    assert report["allow"]["suppressed"] == {rules[0]: 60, rules[1]: 60}
    assert not [note for note in report["notes"] if "cannot apply" in note]


@pytest.mark.parametrize("has_model", [False, True])
def test_rules_that_cannot_apply_are_reported(case_logs, case_bundle, tmp_path, has_model):
    rules = ["example.com", "kind typo", "incident 0123456789ab", "port scan port 1-9"]
    options = ("--model", case_bundle) * has_model
    report = score_with_rules(tmp_path, rules, case_logs / "conn.log", *options)
    assert report["suppressed"] == 0
    assert [note.partition("allow.txt, ")[2] for note in report["notes"][-4:]] == [
        "line 1, cannot apply: the evidence has no DNS, HTTP or TLS records.",
        "line 2, cannot apply: nothing in this run reports that kind of incident.",
        "line 3, cannot apply: no incident has that id.",
        "line 4, cannot apply: it matches only a part of an incident. Widen it, or omit its kind.",
    ]


def test_invisible_characters_are_ignored(case_logs, tmp_path):
    report = score_with_rules(tmp_path, [f"\ufeff\u200e{SCANNER}\u200b"], case_logs)
    assert list(report["allow"]["suppressed"]) == [SCANNER]


@pytest.mark.parametrize(
    ("line", "phrase"), [("10.0.0.1, 10.0.0.2", "with `or`"), ("10.0.0.1,scanner", "a # sign")]
)
def test_error_names_the_correction(case_logs, tmp_path, line, phrase):
    run_cli("score", case_logs, "--allow", write_input_file(tmp_path, line)).assert_failure(phrase)
