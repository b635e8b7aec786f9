"""The commands that a report suggests: a shell parses them, and idskit runs them."""

import html
import os
import re
import subprocess

import polars as pl
import pytest

import idskit
from tests.report.support import CONTEXT, add_port_scan, score_to_text_and_html
from tests.support import require_program, run_cli
from tests.traffic import Traffic

DIRECTORY_NAMES = ["it's $(echo x) `y` *", "line\nbreak \x1b[2J\u202e", "-rf", "www.x.test"]


def parse_with_shell(script):
    """Return the arguments of each `idskit` command in `script`, as bash passes them."""
    prelude = "idskit() { printf '%s\\0' \"$@\"; printf '\\1'; }\n"
    process = subprocess.run(
        [require_program("bash"), "-c", prelude + script], capture_output=True, check=True
    )
    return [call.split("\0")[:-1] for call in os.fsdecode(process.stdout).split("\1")[:-1]]


def parse_first_commands(text, page):
    """Return the first incident's commands, after asserting that both reports have the same."""
    inputs = re.search(r"(?s)Inputs +(set .*?)\n\n", text)
    script = re.search(r"(?s)Commands +(idskit .*?)\n +Allow rule", text)[1]
    calls = parse_with_shell(f"{inputs[1] if inputs else ''}\n{script}")
    lines = re.findall(r'<code(?: class="command")?>((?:set --|idskit (?!score)).*?)</code>', page)
    assert parse_with_shell(html.unescape("\n".join(lines)))[:2] == calls
    return calls


def write_scan_logs(directory, port_count=60):
    traffic = Traffic()
    add_port_scan(traffic, "198.51.100.9", CONTEXT.server, port_count)
    return traffic.write_logs(directory)


@pytest.mark.parametrize("name", DIRECTORY_NAMES, ids=["quotes", "controls", "option", "link"])
def test_any_path_round_trips_through_the_shell(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scan_logs(tmp_path / name)
    text = run_cli("score", "--html", "r.html", "--", name).assert_success().stdout
    host_call, extract_call = parse_first_commands(text, (tmp_path / "r.html").read_text())
    assert host_call[:2] == ["host", CONTEXT.server]
    assert (tmp_path / name).samefile(host_call[2])
    run_cli(*extract_call).assert_success()
    assert len(pl.read_csv(extract_call[-1])) == 60


def test_commands_repeat_the_options_that_decide_incidents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--set", "port-scan.min_port_count=12", "--analyzers", "port scan"]
    options += ["--until", CONTEXT.start + 15.5, "--internal", "192.0.2.0/24"]
    reports = score_to_text_and_html(tmp_path, write_scan_logs(tmp_path / "logs"), *options)
    for call in parse_first_commands(*reports):
        assert run_cli(*call, "--json").parse_json()["flows"] == 15


def test_model_incident_can_be_extracted(synthetic_logs, office_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reports = score_to_text_and_html(tmp_path, synthetic_logs[1], "--model", office_bundle)
    _, extract_call = parse_first_commands(*reports)
    assert run_cli(*extract_call, "--json").parse_json()["flows"] == 1500


def test_long_list_of_inputs_is_given_once(tmp_path):
    logs = write_scan_logs(tmp_path / "logs")
    paths = [str(logs / "conn.log")]
    for index in range(8):
        traffic = Traffic(index)
        traffic.add_connection(CONTEXT.start, CONTEXT.client, CONTEXT.server, 80, 100, 100)
        paths.append(str(traffic.write_logs(tmp_path / f"{index}{'x' * 50}")))
    text, page = score_to_text_and_html(tmp_path, *paths)
    host_call, _ = parse_first_commands(text, page)
    assert host_call[2:] == paths
    assert '"$@"' in text


def test_dataframe_has_a_placeholder_for_its_path(tmp_path):
    frame = idskit.score(write_scan_logs(tmp_path / "logs")).alerts.assign(
        src_packets=1, dst_packets=0, src_payload_bytes=0, dst_payload_bytes=0, duration=0
    )
    idskit.score(frame.drop(columns=["verdict", "incident"]), html=tmp_path / "r.html")
    assert "idskit extract FILE --incident" in (tmp_path / "r.html").read_text()
