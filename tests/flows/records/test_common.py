import ipaddress

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.flows.records import common

GROUPS = st.lists(st.sampled_from([0, 0, 0, 1, 0x10, 0xAB0, 0xF000]), min_size=8, max_size=8)


def evaluate_expression(convert, values):
    return pl.DataFrame({"x": values}, {"x": pl.String}).select(convert(pl.col("x")))["x"].to_list()


@given(st.lists(GROUPS, max_size=20))
def test_short_address_matches_ipaddress_module(addresses):
    expanded = [":".join(f"{group:04X}" for group in groups) for groups in addresses]
    other_values = ["10.0.0.1", "fe80::1", None, "gateway"]
    expected = [str(ipaddress.ip_address(text)) for text in expanded]
    assert (
        evaluate_expression(common.short_address, expanded + other_values)
        == expected + other_values
    )


def test_protocol_number_accepts_names_and_numbers():
    names = ["TCP", "17", None, "IPv6-ICMP", "tcp.", "6.0", "unas", "TCP"]
    assert evaluate_expression(common.protocol_number, names) == [6, 17, None, 58, 6, 6, 255, 6]
    assert evaluate_expression(common.protocol_number, []) == []
