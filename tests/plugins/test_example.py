"""Tests of plugins/example. Its own tests run in .ci/wheel, which builds and installs it."""

from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from idskit.sdk.checks import assert_conforms
from tests.plugins.installation import prepend_sys_path, write_project_dist_info
from tests.support import read_flows, run_cli, score_all_rows, write_input_file

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "plugins" / "example"
SAMPLE_PATH = EXAMPLE_DIRECTORY / "src" / "idskit_example" / "sample.txt"


@pytest.fixture
def plugin_installation(tmp_path):
    (site_directory := tmp_path / "site").mkdir()
    write_project_dist_info(site_directory, EXAMPLE_DIRECTORY)
    return prepend_sys_path(site_directory, EXAMPLE_DIRECTORY / "src")


@pytest.mark.slow
def test_model_scores_identically_without_the_plugin(plugin_installation, synthetic_logs, tmp_path):
    with plugin_installation:
        train_report = run_cli(
            "train", synthetic_logs[0], "--name", "m", "--recipe", "linear", "--json"
        ).parse_json()
        scores_with_plugin = score_all_rows(synthetic_logs[1], "m", tmp_path)
    assert train_report["metrics"]["accuracy"] > 0.9
    run_cli("train", synthetic_logs[0], "--name", "m", "--recipe", "linear").assert_failure(
        "Unknown recipe"
    )
    assert_frame_equal(score_all_rows(synthetic_logs[1], "m", tmp_path), scores_with_plugin)
    assert "winsorise" in run_cli("models", "show", "m").get_unwrapped_stdout()


def test_silk_records_are_merged_into_biflows(plugin_installation):
    with plugin_installation:
        flows, read_stats = read_flows(SAMPLE_PATH, "common")
    first_flow = flows.row(0, named=True)
    assert first_flow["start"].isoformat() == "2024-03-04T09:00:01.250000+00:00"
    assert (first_flow["src"], first_flow["dport"], first_flow["tcp_flags"]) == (
        "192.0.2.10",
        443,
        3,
    )
    assert (first_flow["src_ip_bytes"], first_flow["dst_ip_bytes"], first_flow["duration"]) == (
        1840,
        14210,
        2.5,
    )
    assert flows["dport"].to_list() == [443, 443, 53, 23, 0]
    assert read_stats.skipped == 1


def test_lateral_movement_is_one_incident_in_silk_records(plugin_installation, tmp_path):
    lines = ["sIP|dIP|sPort|dPort|pro|packets|bytes|flags|sTime|duration|"]
    for index in range(1, 7):
        fields = f"6|40|9000|FSPA|2024/03/04T09:0{index}:00.000|30.000|"
        lines.append(f"10.0.0.5|10.0.1.{index}|50000|3389|{fields}")
        lines.append(f"10.0.1.{index}|10.0.0.5|3389|50000|{fields}")
    path = write_input_file(tmp_path, "\n".join(lines) + "\n")
    with plugin_installation:
        assert_conforms("lateral-movement")
        (incident,) = run_cli("score", path, "--json").parse_json()["incidents"]
    assert incident["description"] == (
        "Lateral movement: 10.0.0.5 opened sessions to 6 hosts on TCP port 3389 (RDP)"
    )
    assert (incident["severity"], incident["techniques"]) == ("medium", ["T1021"])
