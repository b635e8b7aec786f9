"""Analyzers run on real files of every format that has addresses and times."""

import subprocess

import pytest

from tests.analysis.support import list_leads, score_json
from tests.support import require_program, run_cli


@pytest.mark.parametrize(
    "name",
    [
        "exports/zeek/zat.conn.json",
        "exports/suricata/slips-test6.eve.json.gz",
        "exports/argus/slips-test3-mixed.binetflow",
        "exports/nfdump/slips-test1.nfdump171.csv.gz",
        "exports/nfdump/slips-test1.nfdump171.json.gz",
        "exports/cicflowmeter/v4-long-names.csv",
        "exports/aws-vpc/headerless.log",
        "one-capture/test7/test7.nfstream660.csv",
        "unsw-nb15/UNSW-NB15_1_first3000_headerless.csv.gz",
        "pcap/http_ipv6.pcap",
        "pcap/vlan.pcapng",
    ],
)
def test_format_is_analyzed(real_data_directory, name):
    analysis = score_json(real_data_directory / name)["analysis"]
    statuses = {item["name"]: item["status"] for item in analysis["analyzers"]}
    assert statuses["port-scan"] == "ran"
    assert "failed" not in statuses.values()
    assert sum(analysis["directions"].values()) > 0


def test_format_without_addresses_is_a_clear_error(real_data_directory):
    result = run_cli("score", real_data_directory / "nsl-kdd/KDDTest-21.arff.gz")
    result.assert_failure("NSL-KDD", "addresses", "--model")


@pytest.mark.parametrize(
    ("name", "reference_filter"),
    [("synscan.pcap", "tcp"), ("ssh-guess.pcap", "tcp.port == 22")],
)
def test_display_filter_selects_the_packets_of_a_lead(real_data_directory, name, reference_filter):
    path = real_data_directory / "pcap" / name

    def list_frames(display_filter):
        fields = ("-T", "fields", "-e", "frame.number")
        command = [require_program("tshark"), "-n", "-r", path, "-Y", display_filter, *fields]
        return subprocess.run(command, capture_output=True, check=True).stdout.split()

    (lead,) = list_leads(score_json(path))
    assert list_frames(lead["filter"]) == list_frames(reference_filter) != []
