import json
import subprocess
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idskit.alerts.incidents import aggregator
from tests.support import require_program, run_cli, score_all_rows, write_input_file

NOON_TIMESTAMP = 1_767_268_800


def write_zeek_log(directory, *parts, name="conn.log"):
    """Write a log of unanswered SYNs, all of which alert with `office_bundle`, and return its path.

    Each part has the columns `src`, `dst`, `port` and `offset` (seconds).
    """
    flows = pl.concat([pl.DataFrame(part) for part in parts], how="diagonal_relaxed")
    flows = flows.sort("offset", maintain_order=True).select(
        ts=NOON_TIMESTAMP + pl.col("offset").cast(pl.Float64),
        uid=pl.int_range(pl.len()),
        src="src",
        src_port=40_000 + pl.int_range(pl.len()) % 20_000,
        dst="dst",
        dst_port="port",
        **{name: pl.lit(text) for name, text in UNANSWERED_SYN_FIELDS.items()},
    )
    return write_input_file(directory, flows.write_csv(), name)


UNANSWERED_SYN_FIELDS = {"proto": "tcp", "conn_state": "S0", "history": "S", "missed_bytes": 0}
UNANSWERED_SYN_FIELDS |= dict.fromkeys(("service", "duration", "orig_bytes", "resp_bytes"), "-")
UNANSWERED_SYN_FIELDS |= {"orig_pkts": 1, "orig_ip_bytes": 52, "resp_pkts": 0, "resp_ip_bytes": 0}


def generate_addresses(count, network=10):
    return [f"{network}.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(1, count + 1)]


def build_port_scan(port_count=300, start_offset=0):
    return {
        "src": "1.1.1.1",
        "dst": "2.2.2.2",
        "port": range(1, port_count + 1),
        "offset": np.arange(port_count) / 50 + start_offset,
    }


def generate_poisson_times(count, mean_interval, seed=0):
    return np.random.default_rng(seed).exponential(mean_interval, count).cumsum()


def get_score_report(path, model, *options):
    report = run_cli("score", path, "--model", model, "--json", *options).parse_json()
    assert sum(incident["flows"] for incident in report["incidents"]) == report["alerts"]
    return report


def get_descriptions(report):
    return [incident["description"] for incident in report["incidents"]]


FLOWS_BY_DESCRIPTION = {
    "Port scan: 1.1.1.1 tried 300 TCP ports on 2.2.2.2": build_port_scan(),
    "Port scan: 1.1.1.1 tried 12 TCP ports on 40 hosts": {
        "src": "1.1.1.1",
        "dst": generate_addresses(40) * 12,
        "port": np.repeat(range(12), 40) + 1,
        "offset": 0,
    },
    "Host sweep: 1.1.1.1 contacted 200 hosts on TCP port 23 (Telnet)": {
        "src": "1.1.1.1",
        "dst": generate_addresses(200),
        "port": 23,
        "offset": generate_poisson_times(200, 2),
    },
    "Flood: 250 sources sent 5,000 flows to 2.2.2.2 on TCP port 80": {
        "src": generate_addresses(250) * 20,
        "dst": "2.2.2.2",
        "port": 80,
        "offset": generate_poisson_times(5000, 0.01),
    },
    "Many sources: 60 sources sent 60 flows to 2.2.2.2 on 60 TCP ports": {
        "src": generate_addresses(60),
        "dst": "2.2.2.2",
        "port": range(1, 61),
        "offset": generate_poisson_times(60, 100),
    },
    "Repeated attempts: 1.1.1.1 sent 50 flows to 2.2.2.2 on TCP port 81": {
        "src": "1.1.1.1",
        "dst": "2.2.2.2",
        "port": 81,
        "offset": generate_poisson_times(50, 60),
    },
    "Repeated attempts: 1.1.1.1 sent 50 flows to 2.2.2.2 on TCP port 22 (SSH)": {
        "src": "1.1.1.1",
        "dst": "2.2.2.2",
        "port": 22,
        "offset": np.arange(50) * 60,
    },
    "Beacon: 1.1.1.1 called 2.2.2.2 on TCP port 81 every 4 h": {
        "src": "1.1.1.1",
        "dst": "2.2.2.2",
        "port": 81,
        "offset": np.delete(np.arange(18), [2, 5, 8, 9, 14]) * 14_400,
    },
    "Beacon: 15 sources called 2.2.2.2 on TCP port 81 every 1 min": {
        "src": generate_addresses(15) * 20,
        "dst": "2.2.2.2",
        "port": 81,
        "offset": np.arange(300) * 4,
    },
    "Many targets: 1.1.1.1 sent 60 flows to 60 hosts on 60 TCP ports": {
        "src": "1.1.1.1",
        "dst": generate_addresses(60),
        "port": range(1, 61),
        "offset": generate_poisson_times(60, 100),
    },
    "Isolated: 1.1.1.1 sent 1 flow to 2.2.2.2 on TCP port 1": build_port_scan(1),
}


@pytest.mark.parametrize("description", FLOWS_BY_DESCRIPTION)
def test_each_pattern_yields_one_incident_with_expected_description(
    description, office_bundle, tmp_path
):
    assert get_descriptions(
        get_score_report(write_zeek_log(tmp_path, FLOWS_BY_DESCRIPTION[description]), office_bundle)
    ) == [description]


def test_password_guessing_and_later_scan_are_separate_incidents(office_bundle, tmp_path):
    password_guessing = {
        "src": "1.1.1.1",
        "dst": "2.2.2.2",
        "port": 22,
        "offset": 60 + generate_poisson_times(90, 3),
    }
    report = get_score_report(
        write_zeek_log(
            tmp_path,
            build_port_scan(),
            password_guessing,
            build_port_scan(200, start_offset=86_400),
        ),
        office_bundle,
    )
    summaries = [
        (incident["kind"], incident["flows"], incident["first"][:10])
        for incident in report["incidents"]
    ]
    assert summaries == [
        ("port scan", 299, "2026-01-01"),
        ("port scan", 199, "2026-01-02"),
        ("repeated attempts", 91, "2026-01-01"),
        ("isolated", 1, "2026-01-02"),
    ]
    assert report["incidents"][0]["bytes"] == 299 * 52


def test_one_port_per_day_is_not_a_port_scan(office_bundle, tmp_path):
    days = (
        build_port_scan(20, start_offset=day * 86_400) | {"port": 100 + day} for day in range(12)
    )
    report = get_score_report(write_zeek_log(tmp_path, *days), office_bundle)
    assert [incident["kind"] for incident in report["incidents"]] == ["repeated attempts"] * 12


def test_replies_are_not_attributed_to_the_server(
    stratosphere_bundle, train_cached_bundle, real_data_directory, tmp_path
):
    descriptions = get_descriptions(
        get_score_report(
            real_data_directory / "exports" / "suricata" / "slips-test6.eve.json.gz",
            stratosphere_bundle,
        )
    )
    assert any(
        description.startswith("Replies: 192.168.1.132 ") and "port 1900" in description
        for description in descriptions
    )
    assert not any(
        description.startswith("Port scan: 192.168.1.132") for description in descriptions
    )

    export = real_data_directory / "one-capture" / "test7" / "test7.nfpcapd.csv"
    run_cli("train", export, "--name", "native", "--task", "anomaly").assert_success()
    options = (export, "native", "--false-alarms", "0.99")
    (dns,) = (
        incident
        for incident in get_score_report(*options)["incidents"]
        if incident["targets"] == ["8.8.8.8"]
    )
    assert 0 < dns["replies"] < dns["flows"]
    assert f"192.168.2.16 sent {dns['flows'] - dns['replies']} flows" in dns["description"]
    allowed = get_score_report(*options, "--allow", write_input_file(tmp_path, "to 8.8.8.8:53"))
    assert allowed["suppressed"] == dns["flows"]


def test_incident_spans_multiple_files(office_bundle, tmp_path):
    for hour in range(3):
        beacon_flows = {
            "src": "1.1.1.1",
            "dst": "2.2.2.2",
            "port": 81,
            "offset": [hour * 3600 + 1200 * n for n in range(3)],
        }
        write_zeek_log(tmp_path, beacon_flows, name=f"{hour}.log")
    (incident,) = get_score_report(tmp_path, office_bundle)["incidents"]
    assert (incident["kind"], len(incident["files"])) == ("beacon", 3)


def test_incidents_do_not_depend_on_window_size(office_bundle, tmp_path, monkeypatch):
    beacon = {"src": "3.3.3.3", "dst": "4.4.4.4", "port": 81, "offset": np.arange(23) * 10}
    flood = {
        "src": generate_addresses(6000),
        "dst": "2.2.2.2",
        "port": 8080,
        "offset": np.arange(6000) / 30,
    }
    path = write_zeek_log(tmp_path, build_port_scan(603, start_offset=50), beacon, flood)
    single_window_incidents = get_score_report(path, office_bundle)["incidents"]
    monkeypatch.setattr(aggregator, "WINDOW_ALERT_COUNT", 331)
    for exact, merged in zip(
        single_window_incidents, get_score_report(path, office_bundle)["incidents"], strict=True
    ):
        assert merged.pop("source_count") == pytest.approx(exact.pop("source_count"), rel=0.1)
        assert (
            merged.pop("estimated")
            == ("about" in merged["description"])
            == (exact["flows"] == 6000)
        )
        del exact["estimated"], exact["description"], merged["description"]
        assert merged == exact
    assert len(single_window_incidents) == 3


def test_aggregator_state_is_bounded_for_unrelated_alerts(office_bundle, tmp_path, monkeypatch):
    for name, value in {
        "WINDOW_ALERT_COUNT": 500,
        "MAX_PENDING_ALERT_COUNT": 200,
        "MAX_GROUP_COUNT": 30,
    }.items():
        monkeypatch.setattr(aggregator, name, value)
    monkeypatch.setattr("idskit.alerts.host_counts.MAX_TRACKED_HOST_COUNT", 50)
    retained_sizes, aggregate_window = [], aggregator.IncidentAggregator._aggregate_window

    def record_retained_size(self, *arguments, **options):
        aggregate_window(self, *arguments, **options)
        retained_sizes.append(
            sum(
                map(
                    len,
                    (
                        self.groups,
                        *self._pending_alerts,
                        *self._retained_rows,
                        *self.host_counter.counts.values(),
                    ),
                )
            )
        )

    monkeypatch.setattr(aggregator.IncidentAggregator, "_aggregate_window", record_retained_size)
    noise = {
        "src": generate_addresses(10_000),
        "dst": generate_addresses(10_000, 11),
        "port": 80,
        "offset": np.arange(10_000),
    }
    report = get_score_report(
        write_zeek_log(tmp_path, noise, build_port_scan(start_offset=5000)), office_bundle
    )
    assert len(retained_sizes) > 20
    assert max(retained_sizes) < 700
    kinds = Counter(incident["kind"] for incident in report["incidents"])
    assert kinds == {
        "port scan": 1,
        "isolated": aggregator.MAX_ISOLATED_GROUP_COUNT,
        "scattered": 1,
    }


@given(
    st.lists(
        st.tuples(*[st.integers(1, 14)] * 3, st.integers(0, 20_000)), min_size=1, max_size=300
    ),
    st.integers(20, 400),
)
def test_every_alert_is_in_one_incident(
    train_cached_bundle, synthetic_logs, tmp_path_factory, flows, window_size
):
    rows = [
        {"src": f"1.1.1.{source}", "dst": f"2.2.2.{target % 3}", "port": port, "offset": start}
        for source, target, port, start in flows
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aggregator, "WINDOW_ALERT_COUNT", window_size)
        report = get_score_report(
            write_zeek_log(tmp_path_factory.mktemp("any"), rows),
            train_cached_bundle(synthetic_logs[0]),
        )
    assert report["alerts"] == len(flows)
    for incident in report["incidents"]:
        assert incident["example"]["src"] in incident["sources"]
        assert incident["first"] <= incident["example"]["start"] <= incident["last"]


def test_flows_without_addresses_are_grouped_by_class(train_cached_bundle, real_data_directory):
    path = real_data_directory / "nsl-kdd" / "KDDTest+.txt.gz"
    incidents = get_score_report(path, train_cached_bundle(path))["incidents"]
    assert len({incident["verdict"] for incident in incidents}) == len(incidents) >= 4
    assert all(
        incident["filter"] is None and len(incident["verdicts"]) == 1 for incident in incidents
    )


@pytest.fixture
def stratosphere_bundle(train_cached_bundle, real_data_directory):
    days = [
        real_data_directory / "zeek-labelled" / f"strato-{n}-mixed.conn.log.labeled.gz"
        for n in ("008", "010")
    ]
    return train_cached_bundle(*days, "--features", "common")


def test_day_of_internet_traffic_yields_at_most_100_incidents(
    stratosphere_bundle, real_data_directory
):
    report = get_score_report(
        real_data_directory / "zeek-labelled" / "strato-011-mixed.conn.log.labeled.gz",
        stratosphere_bundle,
    )
    assert report["alerts"] > 3900
    assert len(report["incidents"]) <= 100


@pytest.fixture
def sensitive_model_arguments(train_cached_bundle, synthetic_logs):
    """The model and options that alert on almost any flow unlike the synthetic benign traffic."""
    return train_cached_bundle(synthetic_logs[0], "--features", "common"), "--false-alarms", "0.99"


def test_real_attack_captures_yield_one_incident_each(
    sensitive_model_arguments, real_data_directory
):
    assert get_descriptions(
        get_score_report(
            real_data_directory / "pcap" / "ssh-guess.pcap", *sensitive_model_arguments
        )
    ) == ["Repeated attempts: 192.168.56.1 sent 11 flows to 192.168.56.103 on TCP port 22 (SSH)"]
    assert get_descriptions(
        get_score_report(real_data_directory / "pcap" / "synscan.pcap", *sensitive_model_arguments)
    ) == ["Port scan: 172.16.0.8 tried 1,000 TCP ports on 64.13.134.52"]


def filter_capture(capture, display_filter):
    """Return tshark's Community ID by frame number, for the packets matching `display_filter`."""
    fields = ["-T", "fields", "-e", "frame.number", "-e", "communityid", "-E", "occurrence=f"]
    argv = [
        require_program("tshark"),
        "-n",
        "-r",
        capture,
        "--enable-protocol",
        "communityid",
        *fields,
    ]
    process = subprocess.run(
        [*argv, "-Y", display_filter], capture_output=True, text=True, check=True
    )
    return dict(description.split("\t") for description in process.stdout.splitlines())


CAPTURES = ["ssh-guess", "synscan", "http_ipv6", "icmp-ping", "nmap-version-scan", "vlan-mpls"]


@pytest.mark.parametrize("name", CAPTURES)
def test_display_filter_selects_incident_packets(
    name, sensitive_model_arguments, real_data_directory, tmp_path
):
    capture = real_data_directory / "pcap" / f"{name}.pcap"
    alerts = score_all_rows(
        capture, sensitive_model_arguments[0], tmp_path, *sensitive_model_arguments[1:]
    ).filter(pl.col("verdict") != "benign")
    packets = filter_capture(capture, "ip or ipv6")
    assert [packets[number] for number in alerts["id"]] == alerts["community_id"].to_list()

    selected = {}
    for incident in get_score_report(capture, *sensitive_model_arguments)["incidents"]:
        incident_packets = filter_capture(capture, incident["filter"])
        assert incident["example"]["id"] in incident_packets
        assert len(set(incident_packets.values())) <= incident["flows"]
        selected |= incident_packets
    alerted_ids = set(alerts["community_id"])
    assert selected == {number: flow for number, flow in packets.items() if flow in alerted_ids}


@pytest.mark.parametrize(
    "export",
    ["conn.log.labeled", "eve.json", "test7.argus.csv", "test7.nfpcapd.csv", "test7.nfpcapd.json"],
)
def test_display_filters_from_flow_export_select_alerts_in_capture(
    export, sensitive_model_arguments, real_data_directory, tmp_path
):
    directory = real_data_directory / "one-capture" / "test7"
    alerts = score_all_rows(
        directory / export, sensitive_model_arguments[0], tmp_path, *sensitive_model_arguments[1:]
    )
    # Argus writes a wrong IGMP destination, and nfdump reports a hop-by-hop header as protocol 0.
    alerts = alerts.filter(
        ~pl.col("verdict").is_in(["benign", "skipped"]), ~pl.col("protocol").is_in([0, 2])
    )
    filters = [
        f"({incident['filter']})"
        for incident in get_score_report(directory / export, *sensitive_model_arguments)[
            "incidents"
        ]
    ]
    selected = set(filter_capture(directory / "test7.pcap", " or ".join(filters)).values())
    assert len(alerts) > 100
    assert set(alerts["community_id"]) <= selected


def test_display_filter_contains_no_input_text(office_bundle, tmp_path):
    injection_strings = ["1.1.1.1 or tcp", "fe80::1%x or udp", "x'; id; '"]
    parts = (
        {"src": src, "dst": "2.2.2.2", "port": [70_000, -1, 80], "offset": 0}
        for src in injection_strings
    )
    filters = [
        incident["filter"]
        for incident in get_score_report(write_zeek_log(tmp_path, *parts), office_bundle)[
            "incidents"
        ]
    ]
    assert len(filters) == 3
    assert not any(text in json.dumps(filters) for text in ("1.1.1.1", "udp", "%", ";", "70000"))
