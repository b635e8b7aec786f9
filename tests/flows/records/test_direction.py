"""The initiator is the source, for models and analyzers, whichever side an exporter wrote first."""

from datetime import UTC, datetime

import pytest

from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer
from tests.support import read_flows, run_cli, write_input_file

CLIENT, SERVER = "192.0.2.10", "198.51.100.20"
EPOCH = 1_767_358_800
FLAG_BITS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16}
HEADERS = {
    "argus": "StartTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport,State,"
    "TotPkts,TotBytes,SrcPkts,SrcBytes",
    "aws-vpc": "interface-id,start,protocol,srcaddr,srcport,dstaddr,dstport,"
    "tcp-flags,packets,bytes",
    "goflow2": "time_flow_start_ns,time_flow_end_ns,proto,src_addr,src_port,dst_addr,dst_port,"
    "tcp_flags,packets,bytes",
    "netflow": "FIRST_SWITCHED,LAST_SWITCHED,PROTOCOL,IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,"
    "L4_DST_PORT,TCP_FLAGS,IN_PKTS,IN_BYTES,OUT_PKTS,OUT_BYTES",
    "nfdump": "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes",
    "zeek": "ts,duration,proto,id.orig_h,id.orig_p,id.resp_h,id.resp_p,history,orig_pkts,"
    "orig_ip_bytes,resp_pkts,resp_ip_bytes",
}


def format_segment(exporter, second, source, destination, flags):
    """Return the record of one unanswered TCP segment with the letters `flags`."""
    time, endpoints = EPOCH + second, ",".join(map(str, (*source, *destination)))
    bits = sum(FLAG_BITS[letter] for letter in flags)
    date = f"{datetime.fromtimestamp(time, UTC):%F %T.%f}"
    return {
        "argus": f"{time},0,tcp,{endpoints},{flags}_,1,54,1,54",
        "aws-vpc": f"eni-1,{time},6,{endpoints},{bits if 'S' in flags else bits % 8},1,40",
        "goflow2": f"{time * 1e9:.0f},{time * 1e9:.0f},TCP,{endpoints},{bits},1,40",
        "netflow": f"{time},{time},6,{endpoints},{bits},1,40,0,0",
        "nfdump": f"{date},0,6,{endpoints},{flags},1,40",
        "zeek": f"{time},0,tcp,{endpoints},{'H' if flags == 'SA' else flags[0]},1,40,0,0",
    }[exporter]


def write_segments(directory, exporter, segments):
    lines = [HEADERS[exporter], *(format_segment(exporter, *segment) for segment in segments)]
    return write_input_file(directory, "\n".join([*lines, ""]))


def read_endpoints(path):
    return read_flows(path, "common")[0].select("src", "dport").rows()


@pytest.mark.parametrize("exporter", HEADERS)
def test_flags_and_ports_decide_the_direction_of_a_lone_segment(tmp_path, exporter):
    replies = [(80, 40000, "SA"), (8000, 40001, "RA"), (50000, 40002, "RA"), (443, 40003, "F")]
    probes = [(53, 5000, "S"), (40004, 22, "R"), (40005, 8001, "F")]
    segments = [
        *((0, (SERVER, sport), (CLIENT, dport), flags) for sport, dport, flags in replies),
        *((0, (CLIENT, sport), (SERVER, dport), flags) for sport, dport, flags in probes),
    ]
    expected_ports = [80, 8000, 50000, 443, 5000, 22, 8001]
    path = write_segments(tmp_path, exporter, segments)
    assert read_endpoints(path) == [(CLIENT, port) for port in expected_ports]


@pytest.mark.parametrize("exporter", HEADERS)
def test_analyzers_attribute_a_scan_seen_only_by_its_replies(tmp_path, exporter):
    segments = [(port / 50, (SERVER, port), (CLIENT, 40000), "RA") for port in range(1, 2000, 10)]
    report = run_cli("score", write_segments(tmp_path, exporter, segments), "--json").parse_json()
    (incident,) = report["incidents"]
    assert (incident["kind"], incident["flows"]) == ("port scan", len(segments))
    assert (incident["sources"], incident["targets"]) == ([CLIENT], [SERVER])


@pytest.mark.parametrize("exporter", HEADERS)
def test_analyzers_find_the_victim_of_a_flood_seen_only_by_its_replies(tmp_path, exporter):
    segments = [
        (index / 200, (SERVER, 80), (f"100.{index % 50}.{index // 50}.7", 2000 + index), "SA")
        for index in range(600)
    ]
    report = run_cli("score", write_segments(tmp_path, exporter, segments), "--json").parse_json()
    assert [(item["kind"], item["targets"]) for item in report["incidents"]] == [
        ("flood", [SERVER])
    ]


@pytest.mark.parametrize("features", ["native", "common"])
def test_model_attributes_a_scan_seen_only_by_its_replies(tmp_path, features):
    replies = [(port, (SERVER, port), (CLIENT, 40000), "RA") for port in range(1, 2000, 20)]
    lines = [f"{HEADERS['nfdump']},class"]
    for segment in replies:
        reply = format_segment("nfdump", *segment)
        lines.append(f"{reply}.{segment[0]},scan")  # training needs distinct rows
        request = format_segment("nfdump", segment[0], ("10.0.0.1", 50000), (SERVER, 443), "SAPF")
        lines.append(f"{request}{segment[0]},benign")
    training_path = write_input_file(tmp_path, "\n".join([*lines, ""]), "training")
    options = ("--features", features, "--name", "m", "--set", "model.rounds=25")
    run_cli("train", training_path, *options).assert_success()
    path = write_segments(tmp_path, "nfdump", replies)
    (incident,) = run_cli("score", path, "--model", "m", "--json").parse_json()["incidents"]
    assert incident["kind"] == "port scan"
    assert (incident["sources"], incident["targets"]) == ([CLIENT], [SERVER])


@pytest.mark.parametrize(
    ("first", "second", "expected_port"),
    [
        ((0, 50000, 40000, "SA"), (1, 40000, 50000, "S"), 50000),  # the reply's clock is early
        ((0, 50000, 40000, "RA"), (0, 40000, 50000, "FP"), 50000),
        ((0, 8000, 40000, "PA"), (1, 40000, 8000, "PA"), 8000),  # after a missed handshake
        ((1, 50000, 2000, "SPA"), (0, 2000, 50000, "SPA"), 50000),
        ((1, 1001, 40000, "R"), (0, 40000, 1001, "SA"), 1001),  # a scan with SYN-ACK probes
    ],
)
def test_pair_has_the_initiator_as_source(tmp_path, first, second, expected_port):
    segments = [
        (first[0], (SERVER, first[1]), (CLIENT, first[2]), first[3]),
        (second[0], (CLIENT, second[1]), (SERVER, second[2]), second[3]),
    ]
    assert (
        read_endpoints(write_segments(tmp_path, "nfdump", segments))
        == [(CLIENT, expected_port)] * 2
    )


def test_echo_reply_is_reversed_only_if_the_exporter_writes_icmp_types(tmp_path):
    def read_icmp_flows(*records):
        lines = [
            f"2026-01-02 13:00:00,0,1,{src},0,{dst},{port},,1,84" for src, dst, port in records
        ]
        path = write_input_file(tmp_path, "\n".join([HEADERS["nfdump"], *lines, ""]))
        return read_flows(path, "common")[0].select("src", "icmp").rows()

    reply, prohibited = (SERVER, CLIENT, "0.0"), ("10.0.0.1", CLIENT, "3.10")
    assert read_icmp_flows(reply) == [(SERVER, 0)]
    assert read_icmp_flows(reply, prohibited) == [(CLIENT, 8 * 256), ("10.0.0.1", 3 * 256 + 10)]
    assert read_icmp_flows(reply, (CLIENT, SERVER, "8.0")) == [(CLIENT, 8 * 256)] * 2


def test_nfdump_port_guess_is_undone_for_unanswered_requests(tmp_path):
    records = [  # as `nfdump -B` writes packets that only 192.0.2.10 sent
        f"{SERVER},{CLIENT},50000,11694,UDP,........",
        f"{SERVER},{CLIENT},5000,53,TCP,......S.",
        f"{SERVER},{CLIENT},50000,53,UDP,........",
        f"{SERVER},{CLIENT},50000,8000,TCP,...A.R..",
    ]
    lines = [f"2026-01-02 13:00:00,0,{record},0,0,1,40\n" for record in records]
    path = write_input_file(
        tmp_path, "".join(["ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n", *lines])
    )
    assert read_endpoints(path) == [(CLIENT, 50000), (CLIENT, 5000), (SERVER, 53), (SERVER, 8000)]


def test_nprobe_records_without_reply_columns_are_paired(tmp_path):
    segments = [(0, (SERVER, 80), (CLIENT, 40000), "SA"), (0, (CLIENT, 40000), (SERVER, 80), "S")]
    text = write_segments(tmp_path, "netflow", segments).read_text()
    path = write_input_file(
        tmp_path, text.replace(",OUT_PKTS,OUT_BYTES", "").replace(",0,0\n", "\n")
    )
    flows = read_flows(path, "common")[0].select("src", "src_packets", "dst_packets")
    assert flows.rows() == [(CLIENT, 1, 1)] * 2


def test_aws_flow_direction_marks_the_interface_as_internal(tmp_path):
    lines = [
        "interface-id start protocol srcaddr srcport dstaddr dstport packets flow-direction",
        f"eni-1 {EPOCH} 6 {SERVER} 5001 {CLIENT} 43416 7 egress",
        f"eni-1 {EPOCH + 30} 6 {CLIENT} 43416 {SERVER} 5001 8 ingress",
    ]
    fields = ("src", "is_src_internal", "is_dst_internal")
    for file in InputCollection(
        [write_input_file(tmp_path, "\n".join([*lines, ""]))], ReadOptions()
    ):
        (batch,) = file.read_batches("common", [], LabelNormalizer(), fields)
    assert batch.frame.select(fields).rows() == [(CLIENT, False, True)] * 2
