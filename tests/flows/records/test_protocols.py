from pathlib import Path

import polars as pl
import pytest

from idskit.flows.records import common
from idskit.flows.records.protocols import PROTOCOL_NUMBERS
from idskit_loaders.argus import parse_protocol

SYSTEM_PROTOCOLS_PATH = Path("/etc/protocols")


def test_every_assigned_number_has_a_name():
    assert set(PROTOCOL_NUMBERS.values()) == set(range(148))


@pytest.mark.skipif(not SYSTEM_PROTOCOLS_PATH.exists(), reason="the system has no protocol list")
def test_names_match_the_system_list():
    entries = (
        line.partition("#")[0].split() for line in SYSTEM_PROTOCOLS_PATH.read_text().splitlines()
    )
    expected = {entry[0]: int(entry[1]) for entry in entries if entry and int(entry[1]) < 144}
    numbers = pl.DataFrame({"name": list(expected)}).select(parse_protocol(pl.col("name")))
    assert dict(zip(expected, numbers.to_series(), strict=True)) == expected


def test_ipip_depends_on_the_exporter():
    names = pl.DataFrame({"name": ["IPIP", "UDP-L", "ipv6-no"]})
    numbers = names.select(
        nfdump=common.protocol_number(pl.col("name")), argus=parse_protocol(pl.col("name"))
    )
    assert numbers.rows() == [(4, 94), (136, 136), (59, 59)]
