"""Evidence as sensors leave it: rotated, copied, overlapping, incomplete or truncated."""

import gzip
import json
from datetime import datetime, timedelta, timezone

import pytest

from tests.analysis.support import (
    CLIENT,
    CONTROLLER,
    RESOLVER,
    START,
    add_beacon,
    list_leads,
    score_json,
)
from tests.traffic import Traffic, zeek

RECORDS = add_beacon(Traffic()).records["conn"]
DUPLICATE = "logged more than once"


def write_conn_log(path, records):
    """Write JSON if the name of `path` contains .json, and compress it if it ends in .gz."""
    path.parent.mkdir(exist_ok=True)
    (zeek.write_json if ".json" in path.name else zeek.write_tsv)(path, "conn", records)
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def format_time(seconds, utc_offset_hours):
    return datetime.fromtimestamp(seconds, timezone(timedelta(hours=utc_offset_hours))).isoformat()


def assert_whole_beacon(report):
    (lead,) = list_leads(report)
    assert (lead["kind"], lead["flows"], lead["measurements"]["period"]) == ("beacon", 60, 60)
    assert (lead["first"], lead["last"]) == (format_time(START, 0), format_time(START + 3540, 0))


def test_dated_directories_are_read_and_other_files_are_named(tmp_path):
    write_conn_log(tmp_path / "2026-01-05/conn.08:00:00-08:20:00.log.gz", RECORDS[:20])
    write_conn_log(tmp_path / "2026-01-05/conn.08:20:00-08:40:00.json.gz", RECORDS[20:40])
    write_conn_log(tmp_path / "2026-01-06/conn.log", RECORDS[40:])
    write_conn_log(tmp_path / "2026-01-06/conn.empty.log", [])
    (summary_path := tmp_path / "2026-01-06/conn-summary.log").write_text(">== Total === 60\n")
    report = score_json(tmp_path)
    assert_whole_beacon(report)
    assert str(summary_path) in report["passed_over"]


def test_incomplete_last_line_is_counted_and_a_grown_log_is_read_again(tmp_path):
    content = (path := write_conn_log(tmp_path / "conn.log", RECORDS)).read_bytes()
    path.write_bytes(content[:-60])
    report = score_json(path)
    assert (report["rows_skipped"], list_leads(report)[0]["flows"]) == (1, 59)
    path.write_bytes(content)
    assert_whole_beacon(score_json(path))


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        pytest.param("conn.log.gz", RECORDS, id="gzip copy"),
        pytest.param("current/conn.log", RECORDS[45:], id="overlap"),
        pytest.param("conn.json", RECORDS, id="JSON copy"),
        pytest.param("b.log", [RECORDS[0] | {"uid": f"C{n}"} for n in range(20)], id="other uids"),
    ],
)
def test_repeated_flow_counts_once(tmp_path, name, copies):
    write_conn_log(tmp_path / "conn.log", RECORDS)
    write_conn_log(tmp_path / name, copies)
    report = score_json(tmp_path)
    assert_whole_beacon(report)
    skips = [file["skipped_by_cause"].get(DUPLICATE, {"count": 0}) for file in report["files"]]
    assert sum(stats["count"] for stats in skips) == report["rows_skipped"] == len(copies)


@pytest.mark.parametrize("is_closed", [True, False])
def test_last_interim_record_replaces_the_earlier_ones(tmp_path, is_closed):
    record = Traffic().add_connection(START, CLIENT, CONTROLLER, 4444, 9000, 3000, 11_000)
    interim = [record | {"duration": hours * 3600.0, "conn_state": "S1"} for hours in (1, 2)]
    path = write_conn_log(tmp_path / "open_conn.log", interim)
    path.write_text(path.read_text().replace("#path\tconn", "#path\topen_conn"))
    write_conn_log(tmp_path / "conn.log", [record] * is_closed)
    (lead,) = list_leads(score_json(tmp_path))
    assert (lead["kind"], lead["flows"]) == ("long connection", 1)
    assert lead["measurements"]["duration"] == (11_000 if is_closed else 7200)
    assert lead["measurements"].get("is_open", False) != is_closed


def test_partial_addresses_are_skipped_and_located(tmp_path):
    partial = [RECORDS[0] | {"id.orig_h": "10.0."}, RECORDS[1] | {"id.resp_h": "203.0"}]
    report = score_json(write_conn_log(tmp_path / "conn.log", RECORDS + partial))
    assert_whole_beacon(report)
    assert report["files"][0]["skipped_by_cause"]["an incomplete IP address"]["rows"] == [61, 62]


def test_truncated_file_is_the_first_note_and_stops_no_other(tmp_path):
    write_conn_log(tmp_path / "z.log", RECORDS)
    other_records = add_beacon(Traffic(1), "10.0.0.2", "203.0.113.2", range(0, 60_000, 60))
    path = write_conn_log(tmp_path / "a.log.gz", other_records.records["conn"])
    path.write_bytes(path.read_bytes()[:-5000])
    report = score_json(tmp_path)
    assert str(path) in report["notes"][0]
    assert not report["analysis"]["is_sufficient"]
    assert list_leads(report, CLIENT)[0]["flows"] == 60
    assert 700 < list_leads(report, "10.0.0.2")[0]["flows"] < 1000


def test_dns_log_alone_runs_the_dns_analyzers_and_names_the_others(tmp_path):
    traffic = Traffic()
    for index in range(100):
        name = f"{index**40:056x}"[-56:] + ".example-tunnel.net"
        traffic.add_dns(START + index, CLIENT, RESOLVER, name, ["ok"], "TXT")
    (traffic.write_logs(tmp_path) / "conn.log").unlink()
    report = score_json(tmp_path)
    assert [lead["kind"] for lead in list_leads(report)] == ["dns tunnel"]
    coverage = {item["name"]: item for item in report["analysis"]["analyzers"]}
    assert coverage["dns-tunnel"]["status"] == "ran"
    assert coverage["port-scan"]["status"] == "skipped"
    assert "no flows" in coverage["port-scan"]["reason"]


def test_time_formats_and_offsets_are_converted_to_utc(tmp_path):
    write_conn_log(tmp_path / "epoch.json", RECORDS[:20])
    for hours, records in ((-5, RECORDS[20:40]), (9, RECORDS[40:])):
        records = [record | {"ts": format_time(record["ts"], hours)} for record in records]
        write_conn_log(tmp_path / f"utc{hours}.json", records)
    assert_whole_beacon(score_json(tmp_path))


def test_rotated_eve_files_in_reverse_time_order_give_one_beacon(tmp_path):
    for index, name in enumerate(["eve.json.2.gz", "eve.json.1.gz", "eve.json"]):
        lines = ""
        for record in RECORDS[20 * index : 20 * index + 20]:
            start, end = (format_time(record["ts"] + offset, 1) for offset in (0, 0.2))
            flow = {"pkts_toserver": 5, "pkts_toclient": 4, "start": start, "end": end}
            flow |= {"bytes_toserver": 560, "bytes_toclient": 360}
            event = {"timestamp": end, "event_type": "flow", "proto": "TCP", "flow": flow}
            event |= {"src_ip": CLIENT, "src_port": record["id.orig_p"]}
            lines += json.dumps(event | {"dest_ip": CONTROLLER, "dest_port": 4444}) + "\n"
        content = lines.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    assert_whole_beacon(score_json(tmp_path))
