"""Small public captures and logs give the answers in their `truth.tsv`."""

import csv

import pytest

from tests.analysis.support import includes_hosts, list_leads, score_json

KINDS_BY_BEHAVIOR = {
    "beacon": {"beacon"},
    "scan": {"port scan"},
    "sweep": {"host sweep"},
    "guessing": {"password guessing"},
    "flood": {"flood"},
    "tunnel": {"dns tunnel", "icmp tunnel"},
    "shell": {"long connection"},
}
ATTACK_CASES = (
    *("rita-proxy-beacon", "nmap-syn", "iot-bot-sweep", "ftp-brute-small", "ddos-snmp-amp"),
    *("iodine", "icmp-tunnel", "android-rat-4"),
)


@pytest.fixture
def cases_directory(real_data_directory):
    if not (directory := real_data_directory.parent / "cases").is_dir():
        pytest.skip(f"no real cases at {directory}")
    return directory


def read_truth(cases_directory, name):
    with (cases_directory / "truth.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row for row in rows if row["name"] == name]


@pytest.mark.parametrize("name", ATTACK_CASES)
def test_required_activities_are_among_the_first_three_leads(cases_directory, name):
    leads = list_leads(score_json(cases_directory / name))[:3]
    required = [row for row in read_truth(cases_directory, name) if row["required"] == "yes"]
    assert required
    for row in required:
        assert any(
            lead["kind"] in KINDS_BY_BEHAVIOR[row["behaviour"]]
            and includes_hosts(lead, row["actor"], row["target"])
            for lead in leads
        ), row


@pytest.mark.parametrize("name", ["iot23-somfy", "nest", "idle-ubuntu"])
def test_benign_case_has_no_lead(cases_directory, name):
    assert [row["behaviour"] for row in read_truth(cases_directory, name)] == ["none"]
    assert list_leads(score_json(cases_directory / name)) == []


def test_pings_that_are_half_answered_belong_to_the_scanners_sweep(cases_directory):
    leads = list_leads(score_json(cases_directory / "nmap-lans"))
    (sweep,) = (lead for lead in leads if lead["kind"] == "host sweep")
    assert sweep["description"].endswith("182 hosts on ICMP and 3 ports")
