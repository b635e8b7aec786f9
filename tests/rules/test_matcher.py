"""The vectorized matcher agrees with a plain reading of each rule."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idskit.alerts.rules.formatting import format_conditions
from idskit.alerts.rules.matcher import RuleMatcher
from idskit.alerts.rules.syntax import parse_rule

START = datetime(2026, 1, 2, 10, tzinfo=UTC)
FLOW_VALUES = {
    "src": ["10.0.0.1", "10.0.1.1", "2001:db8::1", "printer", None],
    "dst": ["10.0.0.1", "192.0.2.7", "2001:db8::2"],
    "sport": [53, 50_000],
    "dport": [22, 80, 443, None],
    "protocol": [6, 17],
    "start": [START - timedelta(microseconds=1), START, START + timedelta(hours=1), None],
    "name": ["example.com", "a.b.example.com", "badexample.com", None],
}


def is_in_network(address, network):
    return address not in (None, "printer") and ip_address(address) in ip_network(network)


# A rule has at most one condition of each group.
PREDICATE_GROUPS = [
    {
        "from 10.0.0.0/24": lambda flow: is_in_network(flow["src"], "10.0.0.0/24"),
        "from 10.0.1.1 or 2001:DB8::1": lambda flow: flow["src"] in ("10.0.1.1", "2001:db8::1"),
        "10.0.0.1": lambda flow: "10.0.0.1" in (flow["src"], flow["dst"]),
        "to 2001:db8::/64": lambda flow: is_in_network(flow["dst"], "2001:db8::/64"),
    },
    {
        "port 22 or 443": lambda flow: flow["dport"] in (22, 443),
        "port 1-80 or port 444": lambda flow: flow["dport"] in (22, 80),
        "from port 53": lambda flow: flow["sport"] == 53,
    },
    {"UDP": lambda flow: flow["protocol"] == 17, "protocol 6": lambda flow: flow["protocol"] == 6},
    {
        "to Example[.]com": lambda flow: flow["name"] in ("example.com", "a.b.example.com"),
        "*.b.example.com": lambda flow: flow["name"] == "a.b.example.com",
    },
    {
        "since 2026-01-02 11:00+01:00": lambda flow: flow["start"] and flow["start"] >= START,
        "until 2026-01-02T10:00Z": lambda flow: flow["start"] and flow["start"] < START,
    },
]
conditions = st.tuples(*(st.sampled_from([None, *group.items()]) for group in PREDICATE_GROUPS))
flows = st.fixed_dictionaries({name: st.sampled_from(items) for name, items in FLOW_VALUES.items()})
SCHEMA = pl.DataFrame({name: values[:1] for name, values in FLOW_VALUES.items()}).schema


@settings(max_examples=15)
@given(st.lists(conditions.filter(any), min_size=1, max_size=8), st.lists(flows, min_size=20))
def test_matches_equal_those_of_the_predicates(rule_conditions, rows):
    rule_conditions = [dict(filter(None, items)) for items in rule_conditions]
    matcher = RuleMatcher([parse_rule(" ".join(items)) for items in rule_conditions])
    assert set(matcher.match_rows(pl.DataFrame(rows, SCHEMA)).rows()) == {
        (index, rule_index)
        for index, row in enumerate(rows)
        for rule_index, items in enumerate(rule_conditions)
        if all(predicate(row) for predicate in items.values())
    }


@given(st.text("a.%#\n\\ *->,;:[]é\u2028", min_size=1) | st.sampled_from(["as", "a as b\n#.com"]))
def test_any_name_round_trips_as_one_token(name):
    name = name.lower()
    text = format_conditions(domain=[name])
    assert text.isprintable()
    assert "#" not in text
    assert parse_rule(f"{text} as tunnel").patterns == [{"domain": name}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Port-Scan: from 10.0.0.1", ("port-scan", None, None)),
        ("from 10.0.0.1 kind lateral_movement", ("lateral-movement", None, None)),
        ("beacon.example.com", (None, None, None)),
        ("port 22 as SSH guessing by model m@1", (None, "SSH guessing", "model m@1")),
    ],
)
def test_kind_and_class_are_not_conditions(text, expected):
    rule = parse_rule(text)
    assert (rule.kind, rule.class_name, rule.origin) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("from example.com", "to 10.0.0.1 or port 22", "port 22 or", "or 22", "protocol 256"),
        *("beacon flood", "incident 12", "incident 0123456789ab port 22", "as benign", "domain"),
    ],
)
def test_ambiguous_rule_is_rejected(text):
    with pytest.raises(ValueError, match=r"\w"):
        parse_rule(text)
