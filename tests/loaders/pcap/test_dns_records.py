"""DNS records from captures."""

import struct

import pytest

from idskit_loaders.pcap.application import dns
from tests.loaders.pcap.captures import (
    CLIENT_IPV4,
    CLIENT_IPV6,
    SERVER_IPV4,
    SERVER_IPV6,
    build_fragments,
    build_pcap,
    build_udp,
)
from tests.loaders.pcap.payloads import (
    CLIENT_PORT,
    DNS_RESPONSE,
    build_address_answer,
    build_answer,
    build_dns,
    build_packet,
    encode_name,
    prefix_length,
    read_records,
)


def read_datagrams(*messages):
    return read_records(build_pcap([build_packet(m, 53, is_udp=True) for m in messages]))


@pytest.mark.parametrize("hosts", [(CLIENT_IPV4, SERVER_IPV4), (CLIENT_IPV6, SERVER_IPV6)])
def test_query_and_response_have_the_client_as_source(hosts):
    answers = [
        build_answer(5, b"\1b\xc0\x0e"),
        build_address_answer("192.0.2.1", name=b"\1b\xc0\x0e"),
        build_answer(16, b"\3txt"),
        build_address_answer("2001:db8::1", name=encode_name(b"b", b"test")),
    ]
    response = build_dns(response_code=0, answers=answers)
    packets = [
        build_packet(build_dns(), 53, is_udp=True, hosts=hosts),
        build_packet(response, 53, is_udp=True, is_reply=True, hosts=hosts),
        build_packet(build_dns(response_code=3), 53, is_udp=True, is_reply=True, hosts=hosts),
    ]
    expected = (hosts[0], CLIENT_PORT, hosts[1], 53, 17, 7, "a.test", 1)
    assert read_records(build_pcap(packets)).dns.drop("id", "start").rows() == [
        (1, *expected, None, None),
        (2, *expected, 0, ["192.0.2.1", "2001:db8::1"]),
        (3, *expected, 3, []),
    ]


def test_escaped_names_stay_distinct():
    expected_by_labels = {
        (b"a", b"B"): "a.B",
        (b"a.B",): r"a\x2eB",
        (b"\xe9\n\0", b"t"): r"\xe9\x0a\x00.t",
        (rb"\xe9",): r"\x5cxe9",
        (): ".",
    }
    result = read_datagrams(*(build_dns(encode_name(*labels)) for labels in expected_by_labels))
    assert result.dns["query"].to_list() == list(expected_by_labels.values())


def test_question_name_follows_a_compression_pointer():
    message = build_dns(b"\1a\xc0\x14") + encode_name(b"test")
    assert read_datagrams(message).dns["query"].to_list() == ["a.test"]


@pytest.mark.parametrize(
    "message",
    [
        build_dns(b"\xc0\x0c"),
        build_dns(b"\1a\xc0\x0c"),
        build_dns(b"\xff\xff"),
        build_dns(b"\x40" + b"a" * 64 + b"\0"),
        build_dns(encode_name(*[b"a" * 63] * 4)),
        build_dns()[:-1],
        bytes(30),
    ],
    ids=["pointer loop", "label loop", "pointer range", "label", "name", "truncated", "zeros"],
)
def test_malformed_message_is_counted_and_leaves_others_intact(message):
    result = read_datagrams(message, build_dns(), message)
    assert result.dns.select("#row", "query").rows() == [(2, "a.test")]
    assert result.tallies[dns.MALFORMED_COUNTER] == 2


def test_response_without_a_question_keeps_its_response_code():
    result = read_datagrams(struct.pack("!6H", 7, 0x8005, 0, 0, 0, 0))
    assert result.dns.select("query", "query_type", "response_code").rows() == [(None, None, 5)]


def test_answers_follow_the_last_question():
    message = bytearray(build_dns(b"\1a\0\0\1\0\1\1b\0", response_code=0))
    message[5], message[7] = 2, 1
    result = read_datagrams(bytes(message) + build_address_answer("192.0.2.1"))
    assert result.dns.select("query", "answers").rows() == [("a", ["192.0.2.1"])]


def test_truncated_response_keeps_its_complete_answers():
    assert read_datagrams(DNS_RESPONSE[:-1]).dns["answers"].to_list() == [["192.0.2.1"]]


def test_answers_are_limited():
    answers = [build_address_answer("192.0.2.1")] * (dns.MAX_ANSWERS + 1)
    result = read_datagrams(build_dns(response_code=0, answers=answers))
    assert result.dns["answers"].list.len().to_list() == [dns.MAX_ANSWERS]


def test_only_the_first_fragment_is_parsed():
    datagram = (17, build_udp(53, CLIENT_PORT)[1] + DNS_RESPONSE)
    result = read_records(build_pcap(list(build_fragments(datagram, 48))))
    assert result.dns["answers"].to_list() == [["192.0.2.1"]]
    assert dns.MALFORMED_COUNTER not in result.tallies


def test_tcp_messages_may_share_a_segment_or_follow_their_length_prefix():
    first, second, third = (build_dns(encode_name(label)) for label in (b"a", b"b", b"c"))
    payloads = [prefix_length(first, 2) + prefix_length(second, 2), len(third).to_bytes(2), third]
    result = read_records(build_pcap([build_packet(payload, 53) for payload in payloads]))
    assert result.dns.select("#row", "protocol", "query").rows() == [
        (1, 6, "a"),
        (1, 6, "b"),
        (3, 6, "c"),
    ]
