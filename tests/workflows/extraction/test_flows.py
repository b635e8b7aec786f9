"""Extraction of flows, and the arguments of `extract`."""

import os
import threading

import polars as pl
import pytest

import idskit
from tests.loaders.pcap.captures import build_ip, build_pcap, build_tcp
from tests.support import read_flows, run_cli, write_input_file

READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
HOST = "10.0.0.9"
CAPTURE = build_pcap([build_ip(build_tcp(), HOST, "10.0.0.2")])


@pytest.fixture(scope="module")
def log_incidents(synthetic_logs):
    return idskit.score(synthetic_logs[1], keep=False).report.incidents


@pytest.mark.parametrize("extension", READERS)
def test_incident_flows_are_rows_of_log(extension, synthetic_logs, log_incidents, tmp_path):
    incident = log_incidents[{"csv": 0, "jsonl": 1, "parquet": -1}[extension]]
    output_path = tmp_path / f"flows.{extension}"
    arguments = ("--incident", incident.id.upper(), "--out", output_path)
    stdout = run_cli("extract", synthetic_logs[1], *arguments).get_unwrapped_stdout()
    assert f"Wrote {incident.flows:,} flows of incident {incident.id}" in stdout
    flows = READERS[extension](output_path)
    assert (flows["src_ip_bytes"] + flows["dst_ip_bytes"]).sum() == incident.bytes
    log_rows = read_flows(synthetic_logs[1], "common")[0][flows["row"] - 1]
    for name in ("id", "src", "dst", "dport", "src_packets", "dst_payload_bytes"):
        assert flows[name].to_list() == log_rows[name].to_list()


@pytest.mark.parametrize("options", [{}, {"analyzers": "port-scan"}])
def test_incidents_of_model_need_its_options(options, synthetic_logs, office_bundle, tmp_path):
    output_path = tmp_path / "flows.parquet"
    options = options | {"false_alarms": 0.02}
    result = idskit.score(synthetic_logs[1], office_bundle, **options)
    for incident in (result.report.incidents[0], result.report.incidents[-1]):
        extracted = idskit.extract(
            synthetic_logs[1], office_bundle, incident=incident.id, out=output_path, **options
        )
        assert extracted.flows == incident.flows
        expected_rows = result.alerts.query("incident == @incident.id")["row"]
        assert pl.read_parquet(output_path)["row"].to_list() == sorted(expected_rows)


def test_dns_tunnel_gives_its_queries(real_data_directory, tmp_path):
    path = real_data_directory.parent / "cases" / "iodine"
    if not path.exists():
        pytest.skip(f"no case at {path}")
    incident = idskit.score(path).report.incidents[0]
    idskit.extract(path, incident=incident.id, out=tmp_path / "queries.csv")
    rows = pl.read_csv(tmp_path / "queries.csv")
    assert rows["table"].to_list() == ["dns"] * incident.flows
    assert rows["name"].str.ends_with(".pirate.sea").all()


def test_host_flows_are_both_directions_within_period(synthetic_logs, tmp_path):
    flows = read_flows(synthetic_logs[1], "common")[0]
    host, since = flows["dst"].mode().min(), flows["start"].sort()[len(flows) // 2]
    idskit.extract(synthetic_logs[1], host=host, since=since, out=tmp_path / "host.parquet")
    expected = flows.filter((pl.col("src") == host) | (pl.col("dst") == host))
    expected = expected.filter(pl.col("start") >= since)
    assert pl.read_parquet(tmp_path / "host.parquet")["id"].equals(expected["id"])


def test_flow_in_two_files_is_extracted_once(synthetic_logs, tmp_path):
    lines = synthetic_logs[1].read_text().splitlines(keepends=True)
    excerpt = write_input_file(tmp_path, "".join(lines[:2000]), "excerpt.log")
    host = read_flows(excerpt, "common")[0]["src"][0]
    counts = [
        idskit.extract(paths, host=host, out=tmp_path / "host.csv").flows
        for paths in ([synthetic_logs[1]], [synthetic_logs[1], excerpt])
    ]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("notation", ["2001:DB8:0:0::9", "[2001:db8::9]"])
def test_ipv6_host_matches_in_any_notation(notation, tmp_path):
    packets = [build_ip(build_tcp(), source, "2001:db8::2") for source in ("2001:db8::9", "::9")]
    path = write_input_file(tmp_path, build_pcap(packets))
    assert idskit.extract(path, host=notation, out=tmp_path / "host.csv").flows == 1
    assert idskit.extract(path, host=notation, out=tmp_path / "host.pcap").packets == 1


def test_incident_is_extracted_from_pipe(synthetic_logs, log_incidents, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = synthetic_logs[1].read_bytes()
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    idskit.extract(pipe, incident=log_incidents[0].id, out=tmp_path / "flows.csv")
    assert (
        pl.read_csv(tmp_path / "flows.csv")["file"].to_list()
        == [str(pipe)] * log_incidents[0].flows
    )


def test_indicator_match_is_extracted_and_its_list_is_protected(tmp_path):
    path, iocs = write_input_file(tmp_path, CAPTURE), write_input_file(tmp_path, HOST, "iocs.csv")
    (incident,) = idskit.score(path, iocs=iocs).report.incidents
    command = ("extract", path, "--iocs", iocs, "--incident", incident.id, "--json", "--out")
    assert run_cli(*command, tmp_path / "match.csv").parse_json()["flows"] == 1
    run_cli(*command, iocs).assert_failure("would be overwritten")
    (note,) = idskit.extract(path, iocs=iocs, host=HOST, out=tmp_path / "host.csv").report.notes
    assert "Ignored for a host" in note


def test_unknown_id_lists_incidents(synthetic_logs, log_incidents, tmp_path):
    command = ("extract", synthetic_logs[1], "--out", tmp_path / "flows.csv", "--incident")
    first, second = log_incidents[:2]
    run_cli(*command, "zzz").assert_failure("No incident has the id zzz", first.id, second.id)
    result = run_cli(*command, second.id[:6])
    result.assert_failure("Did you mean", second.id, second.kind)
    assert first.id not in result.stderr
    assert not list(tmp_path.glob("*.*"))


@pytest.mark.parametrize(
    ("arguments", "phrase", "exit_status"),
    [
        ("--out x.csv", "either an incident or a host", 2),
        (f"--host {HOST} --incident 1 --out x.csv", "either an incident or a host", 2),
        ("--host example.com --out x.csv", "one IPv4 or IPv6 address", 2),
        (f"--host {HOST} --out x.txt", ".parquet, .pcap", 1),
        (f"--host {HOST} --out capture.pcap", "would be overwritten", 1),
        (f"--host {HOST} --out link.pcap", "would be overwritten", 1),
        (f"--host {HOST} --out missing/x.pcap", "Cannot write missing/x.pcap", 1),
        ("--host 10.9.9.9 --out x.csv", "no flow is from or to 10.9.9.9", 1),
        ("--host 10.9.9.9 --out x.pcap", "no packet matches the filter ip.addr == 10.9.9.9", 1),
    ],
)
def test_invalid_request_changes_no_file(arguments, phrase, exit_status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_input_file(tmp_path, CAPTURE, "capture.pcap")
    (tmp_path / "link.pcap").symlink_to(path)
    result = run_cli("extract", path.name, *arguments.split())
    result.assert_failure(phrase, exit_status=exit_status)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == dict.fromkeys(
        ("capture.pcap", "link.pcap"), CAPTURE
    )
