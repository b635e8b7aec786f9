"""Compare the common records metered from a capture with those from each tool's export of it."""

import polars as pl
import pytest

from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from tests.support import read_flows

FLOW_KEY_COLUMNS = ["protocol", "src", "sport", "dst", "dport"]
ICMP, IGMP, ICMP6 = 1, 2, 58
MIN_ETHERNET_PAYLOAD_BYTES = 46


def sum_by_flow_key(path):
    """Return packets and IP bytes per unidirectional 5-tuple; tools disagree on the originator."""
    flows, _ = read_flows(path, "common")
    flows = flows.filter(~pl.col(IS_REPLY_COLUMN)) if IS_REPLY_COLUMN in flows else flows
    forward = flows.select(*FLOW_KEY_COLUMNS, packets="src_packets", bytes="src_ip_bytes")
    swapped_endpoints = {"src": "dst", "sport": "dport", "dst": "src", "dport": "sport"}
    reverse = flows.select(
        "protocol", **swapped_endpoints, packets="dst_packets", bytes="dst_ip_bytes"
    )
    return (
        pl.concat([forward, reverse]).filter(pl.col("packets") > 0).group_by(FLOW_KEY_COLUMNS).sum()
    )


def find_mismatches(directory, export_name):
    metered_totals = sum_by_flow_key(next(directory.glob("*.pcap")))
    joined = metered_totals.join(
        sum_by_flow_key(directory / export_name),
        on=FLOW_KEY_COLUMNS,
        how="full",
        coalesce=True,
        suffix="_tool",
    )
    joined = joined.fill_null(0)
    assert len(joined) > 50
    is_mismatch = (pl.col("packets") != pl.col("packets_tool")) | (
        pl.col("bytes") != pl.col("bytes_tool")
    )
    return joined.filter(is_mismatch)


def drop_padding_mismatches(mismatches):
    """Return `mismatches` without those caused by counting Ethernet padding as frame bytes."""
    padded_bytes = pl.col("packets") * MIN_ETHERNET_PAYLOAD_BYTES
    is_padding = (pl.col("bytes") < padded_bytes) & (pl.col("bytes_tool") == padded_bytes)
    return mismatches.filter(~(is_padding & (pl.col("packets") == pl.col("packets_tool"))))


@pytest.fixture
def test7_directory(real_data_directory):
    return real_data_directory / "one-capture/test7"


@pytest.mark.parametrize(
    "export_name",
    [
        "conn.v3.2.renamed.log",
        "wikipedia.argus.csv",
        "wikipedia.nfpcapd.csv",
        "wikipedia.nfstream660.csv",
    ],
)
def test_every_exporter_matches_meter_on_wikipedia_capture(real_data_directory, export_name):
    assert find_mismatches(real_data_directory / "one-capture/wikipedia", export_name).is_empty()


def test_zeek_differs_only_by_omitting_igmp(test7_directory):
    mismatches = find_mismatches(test7_directory, "conn.log.labeled")
    assert mismatches.select("protocol", "packets_tool").rows() == [(IGMP, 0)] * 2


def test_nfstream_differs_only_by_padding(test7_directory):
    assert drop_padding_mismatches(
        find_mismatches(test7_directory, "test7.nfstream660.csv")
    ).is_empty()


def test_argus_differs_only_by_padding_and_igmp_destination(test7_directory):
    mismatches = drop_padding_mismatches(find_mismatches(test7_directory, "test7.argus.csv"))
    assert mismatches["protocol"].to_list() == [IGMP] * 4
    assert drop_padding_mismatches(
        mismatches.group_by("src").agg(pl.col("^(packets|bytes).*$").sum())
    ).is_empty()


@pytest.mark.parametrize("export_name", ["test7.nfpcapd.csv", "test7.nfpcapd.json"])
def test_nfdump_reports_hop_by_hop_header_as_protocol(test7_directory, export_name):
    mismatches = find_mismatches(test7_directory, export_name)
    metered_rows = mismatches.filter(protocol=ICMP6).select("src", "dst", "packets", "bytes")
    nfdump_rows = mismatches.filter(protocol=0).select("src", "dst", "packets_tool", "bytes_tool")
    assert sorted(metered_rows.rows()) == sorted(nfdump_rows.rows())
    assert len(mismatches) == 2 * len(metered_rows) == 6


def test_suricata_omits_igmp_and_attributes_icmp_errors_to_original_flow(test7_directory):
    mismatches = drop_padding_mismatches(find_mismatches(test7_directory, "eve.json"))
    assert mismatches.filter(protocol=IGMP)["packets_tool"].to_list() == [0, 0]
    icmp_errors, attributed_rows = (
        mismatches.filter(protocol=ICMP),
        mismatches.filter(pl.col("protocol") > IGMP),
    )
    assert icmp_errors["packets_tool"].sum() == attributed_rows["packets"].sum() == 0
    # Suricata drops a 56-byte ICMP error, because its embedded TCP header is truncated.
    icmp_errors = icmp_errors.filter(pl.col("bytes") > 56 * pl.col("packets"))
    assert icmp_errors["packets"].sum() == attributed_rows["packets_tool"].sum() > 0
    assert icmp_errors["bytes"].sum() == attributed_rows["bytes_tool"].sum()
