"""Extraction of packets, with tshark as the oracle."""

import gzip
import hashlib
import struct
import tarfile

import pytest

import idskit
from idskit.contracts.errors import SettingError
from idskit.contracts.loader import ReadOptions
from idskit_loaders.pcap import PcapLoader, loader
from tests.loaders.pcap.captures import (
    ACK,
    RST,
    START_TIMESTAMP,
    SYN,
    build_ethernet,
    build_fragments,
    build_ip,
    build_pcap,
    build_tcp,
    build_udp,
    create_source,
)
from tests.loaders.pcap.encapsulations import (
    ENDPOINTS,
    VXLAN_HEADER,
    build_datagram,
    build_multi_link_pcapng,
    build_vxlan,
)
from tests.loaders.pcap.tshark import list_tshark_fields
from tests.support import run_cli, write_input_file

SCANNER, TARGET, BYSTANDER = "192.0.2.10", "10.0.0.2", "10.0.0.9"
SCANNER_IPV6, TARGET_IPV6 = "2001:db8::10", "2001:db8::2"
FRAME_FIELDS = ("frame.time_epoch", "frame.len", "frame.encap_type", "frame.md5_hash")


def list_frames(path, display_filter="frame"):
    """Return the time, length, link type and hash of each frame that tshark selects."""
    options = ["-oframe.generate_md5_hash:TRUE"]
    return list_tshark_fields(path, display_filter, *FRAME_FIELDS, options=options)


def build_scan(ports=range(1, 61)):
    """Return a scan's probes and refusals, each followed by a bystander's packet."""
    packets = []
    for port in ports:
        packets += [
            build_ip(build_tcp(40000, port, SYN), SCANNER, TARGET),
            build_ip(build_tcp(port, 40000, RST | ACK), TARGET, SCANNER),
            build_ip(build_tcp(50000, 443, payload_bytes=port), BYSTANDER, TARGET),
        ]
    return packets


def extract_top_incident(paths, output_path, *options):
    """Return the first incident of `score`, and the report of extracting it."""
    incident = run_cli("score", *paths, *options, "--json").parse_json()["incidents"][0]
    arguments = ("--incident", incident["id"], "--out", output_path, "--json")
    return incident, run_cli("extract", *paths, *options, *arguments).parse_json()


@pytest.mark.parametrize(
    "relative_path",
    [
        "data/pcap/synscan.pcap",
        "cases/ddos-snmp-amp/capture.pcap.gz",
        "cases/icmp-blacknurse/capture.pcap.gz",
    ],
)
def test_real_incident_has_frames_that_tshark_selects(relative_path, real_data_directory, tmp_path):
    path, output_path = real_data_directory.parent / relative_path, tmp_path / "incident.pcap"
    if not path.exists():
        pytest.skip(f"no capture at {path}")
    incident, report = extract_top_incident([path], output_path)
    expected = list_frames(path, incident["filter"])
    assert list_frames(output_path) == expected
    assert (report["packets"], report["filter"]) == (len(expected), incident["filter"])


def test_filters_select_what_tshark_selects(tmp_path):
    probe = build_ip(build_udp(40000, 161), SCANNER, TARGET)
    probe_ipv6 = build_ip(build_udp(40000, 161), SCANNER_IPV6, TARGET_IPV6)
    packets = [
        *build_scan(range(1, 5)),
        probe,
        probe_ipv6,
        build_vxlan(probe),
        build_vxlan(build_ip(build_tcp(40000, 161), SCANNER, TARGET)),
        build_ip((1, b"\x0b" + bytes(7) + probe), BYSTANDER, SCANNER),
        build_ip((58, b"\1\4" + bytes(6) + probe_ipv6), TARGET_IPV6, SCANNER_IPV6),
        build_ip((89, bytes(24)), SCANNER_IPV6, TARGET_IPV6),
        *build_fragments(build_udp(40000, 161, 300), 104, SCANNER, TARGET),
        *build_fragments(build_udp(40000, 161, 300), 104, SCANNER_IPV6, TARGET_IPV6),
    ]
    data = build_pcap(packets)
    fragment_clause = "ip.proto == 17 and (ip.flags.mf == 1 or ip.frag_offset > 0)"
    for display_filter in (
        f"ip.src == {SCANNER} and tcp.dstport in {{2..3, 161}} or ipv6.nxt == 89",
        f"(udp.dstport == 161 or {fragment_clause} or ipv6.fraghdr.nxt == 17) and not icmp",
        f"ip.dst in {{{TARGET}, {ENDPOINTS[1]}}} and icmp or ipv6.src == {SCANNER_IPV6} and icmpv6",
        f"ip.addr == {ENDPOINTS[0]} or frame.time_epoch < {START_TIMESTAMP}.002",
    ):
        batches = PcapLoader().open(create_source(data), ReadOptions()).read_packets(display_filter)
        digests = [hashlib.md5(frame).hexdigest() for batch in batches for frame in batch["data"]]
        expected = list_frames(write_input_file(tmp_path, data), display_filter)
        assert digests == [frame[-1] for frame in expected] != [], display_filter


@pytest.mark.parametrize(
    "display_filter", ["ip.proto | 6..7", "x.dstport == 1", "( " * 2000], ids=lambda text: text[:9]
)
def test_unsupported_filter_is_rejected(display_filter):
    table = PcapLoader().open(create_source(build_pcap([build_ip(build_tcp())])), ReadOptions())
    with pytest.raises(SettingError, match="Cannot evaluate"):
        list(table.read_packets(display_filter))


@pytest.mark.parametrize("magic", [0xA1B2C3D4, 0xA1B23C4D], ids=["microseconds", "nanoseconds"])
def test_extracting_every_packet_reproduces_records(magic, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "MAX_BLOCK_BYTES", 1000)
    timed_packets = [
        ((index ^ 1) * 0.001000001, packet) for index, packet in enumerate(build_scan())
    ]
    data = build_pcap(timed_packets, magic=magic, snap_length=50)
    output_path = tmp_path / "host.pcap"
    result = idskit.extract(write_input_file(tmp_path, data), host=TARGET, out=output_path)
    output = output_path.read_bytes()
    assert (output[:16], output[20:]) == (data[:16], data[20:])
    assert result.report.sha256 == hashlib.sha256(output).hexdigest()
    assert result.files["sha256"].tolist() == [hashlib.sha256(data).hexdigest()]


def test_captures_of_mixed_link_types_are_merged_by_time(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "MAX_BLOCK_BYTES", 1000)
    raw_packets = [(0.0005 + index / 1000, packet) for index, packet in enumerate(build_scan())]
    raw_path = write_input_file(tmp_path, gzip.compress(build_pcap(raw_packets)), "raw.pcap.gz")
    frames = [(1, build_ethernet(build_vxlan(packet))) for packet in build_scan(range(61, 91))]
    mirror_path = write_input_file(tmp_path, build_multi_link_pcapng(frames), "mirror.pcapng")
    with tarfile.open(archive_path := tmp_path / "evidence.tar.gz", "w:gz") as archive:
        archive.add(mirror_path, "mirror.pcapng")
    incident, report = extract_top_incident([raw_path, archive_path], tmp_path / "scan.pcap")
    expected = [
        frame for path in (raw_path, mirror_path) for frame in list_frames(path, incident["filter"])
    ]
    assert list_frames(tmp_path / "scan.pcap") == sorted(expected)
    assert (report["format"], report["packets"]) == ("pcapng", 180)
    assert sum(file["extracted"] for file in report["files"]) == 180


def test_rotated_capture_gives_each_packet_once(tmp_path):
    packets = [(index / 1000, packet) for index, packet in enumerate(build_scan())]
    (directory := tmp_path / "rotated").mkdir()
    for number in range(12):
        write_input_file(directory, build_pcap(packets[15 * number :][:15]), f"x.pcap{number}")
    _, report = extract_top_incident([directory], tmp_path / "scan.pcap")
    expected = [item for index, item in enumerate(packets) if index % 3 < 2]
    assert (tmp_path / "scan.pcap").read_bytes() == build_pcap(expected)
    assert report["packets"] == 120


def test_fragmented_tunnel_packets_are_extracted_whole(tmp_path):
    def build_mirrored_fragments(source, datagram_id):
        frame = build_ethernet(build_ip(build_tcp(payload_bytes=1460), source, TARGET))
        datagram = build_datagram(4789, VXLAN_HEADER + frame)
        return list(build_fragments(datagram, 600, *ENDPOINTS, datagram_id))

    expected = build_mirrored_fragments(SCANNER, 1)
    data = build_pcap([*expected, *build_mirrored_fragments(BYSTANDER, 2)])
    idskit.extract(write_input_file(tmp_path, data), host=SCANNER, out=tmp_path / "host.pcap")
    assert (tmp_path / "host.pcap").read_bytes() == build_pcap(expected)


def test_period_limits_packets_of_host(tmp_path):
    packets = list(enumerate(build_scan(range(1, 4))))
    path, output_path = write_input_file(tmp_path, build_pcap(packets)), tmp_path / "host.pcapng"
    period = {"since": START_TIMESTAMP + 1, "until": START_TIMESTAMP + 6}
    assert idskit.extract(path, host=SCANNER, out=output_path, **period).packets == 3
    assert output_path.read_bytes().startswith(struct.pack("<I", 0x0A0D0D0A))


def test_logs_have_no_packets(synthetic_logs, tmp_path):
    result = run_cli("extract", synthetic_logs[0], "--host", TARGET, "--out", tmp_path / "x.pcap")
    result.assert_failure("There are no packets in", ".csv")
    assert not list(tmp_path.glob("*.p*"))
