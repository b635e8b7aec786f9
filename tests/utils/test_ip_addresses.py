from ipaddress import IPv6Address

import numpy as np
import polars as pl
import pytest

from idskit.sdk.loaders import common
from idskit.utils.ip_addresses import format_packed_address, pack_address
from idskit_loaders.pcap.addresses import format_addresses


def format_from_log(address):
    digits = address.packed.hex(":", 2).upper()
    return pl.DataFrame({"src": [digits]}).select(common.short_address(pl.col("src"))).item()


def format_from_capture(address):
    high, low = np.array([divmod(int(address), 1 << 64)], np.uint64).T
    return format_addresses(np.array([6]), high, low).item()


@pytest.mark.parametrize(
    "expected",
    ["::", "::1", "1::", "::102:304", "::ffff:0:102:304", "1::ffff:102:304", "1:0:0:1::", "0:1::1"],
)
def test_logs_captures_and_filters_format_ipv6_identically(expected):
    address = IPv6Address(expected)
    assert format_from_log(address) == format_from_capture(address) == expected
    assert format_packed_address(pack_address(expected)) == expected


@pytest.mark.parametrize("ipv4", ["1.2.3.4", "0.0.0.0", "0.0.0.1", "10.0.0.0", "255.255.255.254"])
def test_ipv4_mapped_address_is_dotted_and_is_plain_ipv4_in_filters(ipv4):
    expected = f"::ffff:{ipv4}"
    address = IPv6Address(expected)
    assert format_from_log(address) == format_from_capture(address) == expected
    assert format_packed_address(pack_address(expected)) == ipv4
