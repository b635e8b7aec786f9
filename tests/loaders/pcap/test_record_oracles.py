"""Compare the application records of real captures with tshark's fields."""

import gzip
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from tests.loaders.pcap.payloads import read_records

VALUE_SEPARATOR = "\x1f"


@pytest.fixture
def read_with_tshark(real_data_directory):
    """A function that returns a capture's records, and tshark's fields by frame number."""

    def read_capture_twice(name, display_filter, fields, *options):
        path = real_data_directory / name
        if not name.endswith(".pcap"):
            path = real_data_directory.parent / "cases" / name / "capture.pcap.gz"
        if not path.is_file():
            pytest.skip(f"no capture at {path}")
        if not shutil.which("tshark"):
            pytest.skip("tshark is not installed")
        command = ["tshark", "-n", "-r", path, "-Y", f"({display_filter}) && !icmp && !icmpv6"]
        command += ["-Tfields", f"-Eaggregator={VALUE_SEPARATOR}", *options]
        command += [f"-e{field}" for field in ("frame.number", *fields)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        rows = [line.split("\t") for line in output.split("\n")[:-1]]
        assert rows
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return read_records(data), {int(number): values for number, *values in rows}

    return read_capture_twice


def format_rows(records, *names):
    """Return the `names` columns of `records` by frame number, with tshark's text for each."""
    return {
        number: ["" if value is None else str(value) for value in values]
        for number, *values in records.select("#row", *names).rows()
    }


@pytest.mark.parametrize("name", ["dns-top-domains", "dns2tcp", "unsw-iot-echo", "mirai-start"])
def test_dns_matches_tshark(read_with_tshark, name):
    fields = ["dns.id", "dns.qry.name", "dns.qry.type", "dns.flags.rcode", "ip.src", "ip.dst"]
    result, expected = read_with_tshark(
        name, "dns && udp.port == 53", [*fields, "dns.count.answers", "dns.a", "dns.aaaa"]
    )
    assert result.dns["#row"].to_list() == list(expected)
    for record, values in zip(result.dns.to_dicts(), expected.values(), strict=True):
        transaction_id, query, query_type, code, src, dst, answer_count, *addresses = values
        assert record["transaction_id"] == int(transaction_id, 16)
        assert record["query"] == query.replace("<Root>", ".")
        assert record["query_type"] == int(query_type)
        assert record["response_code"] == (int(code) if code else None)
        assert (record["src"], record["dst"]) == ((dst, src) if code else (src, dst))
        # tshark's address fields also include the additional section.
        expected_addresses = set(VALUE_SEPARATOR.join(addresses).split(VALUE_SEPARATOR)) - {""}
        assert set(record["answers"] or ()) <= expected_addresses
        if record["query_type"] in (1, 28) and int(answer_count) and expected_addresses:
            assert record["answers"]


@pytest.mark.parametrize(
    "name", ["one-capture/wikipedia/wikipedia.pcap", "pcap/vlan-mpls.pcap", "idle-ubuntu"]
)
def test_http_matches_tshark(read_with_tshark, name):
    fields = ["request.method", "request.uri", "host", "user_agent", "response.code"]
    result, expected = read_with_tshark(
        name,
        'tcp && (http.request.version contains "HTTP/1." || http.response)',
        [f"http.{field}" for field in fields],
        "-otcp.desegment_tcp_streams:false",
    )
    for values in expected.values():
        if values[-1]:
            values[1] = ""  # tshark repeats the request's URI in its response
    names = ("method", "uri", "host", "user_agent", "status_code")
    assert format_rows(result.http, *names) == expected


@pytest.mark.parametrize(
    "name", ["idle-ubuntu", "slips-cc1", "unsw-iot-echo", "pcap/http_ipv6.pcap"]
)
def test_server_names_match_tshark(read_with_tshark, name):
    result, expected = read_with_tshark(
        name, "tls.handshake.type == 1", ["tcp.srcport", "tls.handshake.extensions_server_name"]
    )
    hellos = result.tls.filter(result.tls["is_certificate_invalid"].is_null())
    assert sorted(format_rows(hellos, "sport", "server_name").values()) == sorted(expected.values())


def is_invalid_for_openssl(certificate, timestamp):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = ["openssl", "x509", "-inform", "DER", "-noout", "-issuer", "-subject", "-enddate"]
    output = subprocess.run(command, input=certificate, capture_output=True, check=True).stdout
    issuer, subject, expiry = (line.partition("=")[2] for line in output.decode().splitlines())
    expiry_time = datetime.strptime(expiry, "%b %d %H:%M:%S %Y GMT").replace(tzinfo=UTC)
    return issuer == subject or expiry_time.timestamp() < timestamp


def test_certificate_validity_matches_openssl(read_with_tshark):
    fields = ["tcp.dstport", "frame.time_epoch", "tls.handshake.certificate"]
    result, packets = read_with_tshark(
        "pcap/http_ipv6.pcap", "tls.handshake.certificate", fields, "-Eoccurrence=f"
    )
    expected = [
        (int(port), is_invalid_for_openssl(bytes.fromhex(certificate), float(timestamp)))
        for port, timestamp, certificate in packets.values()
    ]
    actual = result.tls.select("sport", "is_certificate_invalid").drop_nulls().rows()
    assert sorted(actual) == sorted(expected)
