import communityid
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.alerts.community_id import compute_community_ids

FLOW_SCHEMA = {"src": pl.String, "dst": pl.String} | dict.fromkeys(
    ("protocol", "sport", "dport", "icmp"), pl.Int32
)
ROUTER, HOST = "fe80::260:97ff:fe07:69ea", "3ffe:507:0:1:200:86ff:fe05:80da"
# From the specification's baseline (corelight/community-id-spec).
SPECIFICATION_VECTORS = {
    ("128.232.110.120", "66.35.250.204", 6, 34855, 80, None): "1:LQU9qZlK+B5F3KDmev6m5PMibrg=",
    ("66.35.250.204", "128.232.110.120", 6, 80, 34855, None): "1:LQU9qZlK+B5F3KDmev6m5PMibrg=",
    ("192.168.1.52", "8.8.8.8", 17, 54585, 53, None): "1:d/FP5EW3wiY1vCndhwleRRKHowQ=",
    ("192.168.170.56", "192.168.170.8", 132, 7, 7, None): "1:MP2EtRCAUIZvTw6MxJHLV7N7JDs=",
    ("2607:f8b0:400c:c03::1a", "2001:470:e5bf:dead:4957:2174:e82c:4887", 6, 25, 63943, None):
        "1:/qFaeAR+gFe1KYjMzVDsMv+wgU4=",
    ("192.168.0.89", "192.168.0.1", 1, 0, 0, 8 << 8): "1:X0snYXpgwiv9TZtqg64sgzUn6Dk=",
    ("192.168.0.1", "192.168.0.89", 1, 0, 0, 0): "1:X0snYXpgwiv9TZtqg64sgzUn6Dk=",
    ("10.0.0.1", "10.0.0.2", 1, 0, 0, 11 << 8): "1:YHxtAirCG//0OzkcVAukqKQN9xM=",
    (ROUTER, "ff02::1", 58, 0, 0, 134 << 8): "1:pkvHqCL88/tg1k4cPigmZXUtL00=",
    ("3ffe:501:410:0:2c0:dfff:fe47:33e", HOST, 58, 0, 0, 1 << 8 | 4):
        "1:hLZd0XGWojozrvxqE0dWB1iM6R0=",
}  # fmt: skip


def compute_ids(flows):
    return compute_community_ids(pl.DataFrame(flows, FLOW_SCHEMA, orient="row")).to_list()


def test_ids_match_specification_vectors():
    assert compute_ids(list(SPECIFICATION_VECTORS)) == list(SPECIFICATION_VECTORS.values())


@st.composite
def generate_flow(draw):
    address = st.ip_addresses(
        network=draw(st.sampled_from(["0.0.0.0/0", "10.0.0.0/31", "2001::/16"]))
    )
    port, protocol = st.integers(0, 65_535), st.sampled_from([1, 6, 17, 46, 58, 132])
    icmp_type_and_code = draw(st.sampled_from([0, 3, 8, 9, 10, 128, 136, 143])) << 8 | draw(
        st.integers(0, 9)
    )
    return (
        str(draw(address)),
        str(draw(address)),
        draw(protocol),
        draw(port),
        draw(port),
        icmp_type_and_code,
    )


@given(st.lists(generate_flow(), min_size=1))
def test_ids_match_reference_implementation(rows):
    expected = []
    for src, dst, protocol, sport, dport, icmp in rows:
        if protocol in (1, 58):
            flow = communityid.FlowTuple(protocol, src, dst, *divmod(icmp, 256))
        else:
            flow = communityid.FlowTuple(
                protocol, src, dst, *(() if protocol == 46 else (sport, dport))
            )
        expected.append(communityid.CommunityID().calc(flow))
    assert compute_ids(rows) == expected


def test_id_is_null_if_required_field_is_missing_or_invalid():
    incomplete_flows = [
        ("gateway", "1.1.1.1", 6, 1, 2, None),
        ("::1", "1.1.1.1", 6, 1, 2, None),
        ("2.2.2.2", "1.1.1.1", 6, None, 2, None),
        ("2.2.2.2", "1.1.1.1", 6, 65_536, 2, None),
        ("2.2.2.2", "1.1.1.1", 1, 0, 0, None),
        ("2.2.2.2", None, 17, 1, 2, None),
    ]
    assert compute_ids(incomplete_flows) == [None] * len(incomplete_flows)
