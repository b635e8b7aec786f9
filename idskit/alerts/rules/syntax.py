"""Parsing of one line of an allow list or a label file. `docs/rules.md` has the syntax."""

import ipaddress
import math
import re
from dataclasses import dataclass
from itertools import product
from typing import Any
from urllib.parse import unquote

from idskit.alerts.behaviors import BEHAVIORS_BY_KIND
from idskit.alerts.incidents.descriptions import INCIDENT_KINDS_BY_PATTERN, PRIORITY_WEIGHTS
from idskit.alerts.rules.label_clause import split_label_clause
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.records.common import PROTOCOLS
from idskit.utils.ip_addresses import pack_address

# Conditions on a flow, all optional. `src` and `dst` are (network address, prefix length), with
# IPv4 mapped into IPv6. `sport`, `dport` and `protocol` are inclusive (min, max) ranges. `domain`
# is a lowercase name, and `is_failed` is true.
FlowPattern = dict[str, Any]

ENDPOINT_FIELDS, RANGE_FIELDS = ("src", "dst"), ("sport", "dport", "protocol")
ENDPOINTS_BY_KEYWORD = {
    **dict.fromkeys(("from", "src"), "src"),
    **dict.fromkeys(("to", "dst", "->"), "dst"),
}
IGNORED_KEYWORDS = {"host", "hosts", "net", "network", "port", "ports"}
FIELD_TITLES = {
    **dict.fromkeys(ENDPOINT_FIELDS, "addresses"),
    **dict.fromkeys(("sport", "dport"), "ports"),
    "protocol": "protocols",
    "start": "timestamps",
}
MAX_PATTERN_COUNT = 100_000  # the combinations of one line's alternatives
MODEL_KINDS = {*INCIDENT_KINDS_BY_PATTERN.values(), *PRIORITY_WEIGHTS, "flood", "transfers"}
BUILT_IN_KINDS = {*BEHAVIORS_BY_KIND, *MODEL_KINDS}
DOMAIN_PATTERN = re.compile(r"(?:\*?\.)?((?:[\w-]{1,63}\.)+(?:[a-z]{2,63}|xn--[\w-]+))\.?", re.A)
_PORT_RANGE_PATTERN = re.compile(r":?(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)
_HOST_AND_PORT_PATTERN = re.compile(r"(?:\[(.+)\]|([\d./]+|[\w.-]+\.[a-z]+)):([\d-]+)")
_PROTOCOL_SEPARATOR_PATTERN = re.compile(r"\b(tcp|udp|sctp)[/:]|/(?=(?:tcp|udp|sctp)\b)")
# Word processors replace hyphens and arrows. Quotes around a value have no meaning.
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-") | {"\u2192": "->", '"': "", "'": ""}
)
# The words that continue a date: a time of day, an offset, AM or PM, or a zone such as CET.
_TIME_WORD = (
    r"\d\d?:\d\d\S*|(?:[+-]\d|utc|gmt)[\d:+-]*|z|[ap]\.?m\.?|(?!port|host|net|dst)[a-z]{2,3}t"
)
_KIND_PHRASES = "|".join(kind.replace(" ", "[ _-]") for kind in sorted(BUILT_IN_KINDS))
_CLAUSE_PATTERN = re.compile(
    rf"""(?<!\S)(?:
        (?P<since>since|until)\ (?P<time>\S+(?:\ (?:{_TIME_WORD})[,;]?)*)
        | incident\ (?P<incident_id>\S+)
        | (?:kind\ )?(?P<kind>{_KIND_PHRASES})[:,]?
        | kind\ (?P<plugin_kind>\S+)
        | (?P<is_fallback>remaining)
    )(?!\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Rule:
    """One line. A flow matches if it starts in `period`, and matches any of `patterns`."""

    line_number: int
    text: str
    patterns: list[FlowPattern]
    period: TimeRange
    kind: str | None = None  # as `normalize_kind` returns it
    incident_id: str | None = None
    class_name: str | None = None
    origin: str | None = None  # the analyzer or model that proposed the label
    is_fallback: bool = False  # it labels only the flows that no other rule matches

    @property
    def fields(self) -> set[str]:
        """The keys of `patterns`, and `start` if the rule has a period."""
        return set().union(*self.patterns, ["start"] if self.period else [])


def normalize_kind(kind: str) -> str:
    """Return the form of an incident's `kind` that is one token, such as port-scan."""
    return "-".join(re.findall(r"[^\W_]+", kind.lower()))


def parse_rule(text: str, line_number: int = 1, timezone: str | None = None) -> Rule:
    """Return the rule in `text`, or raise ValueError. An invalid time raises SettingError."""
    conditions, label = split_label_clause(text)
    conditions = conditions.lower().replace("[.]", ".").translate(_PUNCTUATION)
    values: dict[str, Any] = {"class_name": label.class_name, "origin": label.origin}
    if ambiguous := re.search(r"\b(?:since|until) \d+-\d+-\d+ (\d\d|\d{4})(?!\S)", conditions):
        raise ValueError(
            f"{ambiguous[1]} after a date could be a time or a port. "
            f"Write a time as 14:30, and a port as: port {ambiguous[1]}"
        )

    def extract_clause(clause: re.Match[str]) -> str:
        name, value = _parse_clause(clause)
        if values.setdefault(name, value) != value:
            raise ValueError(f"{clause[0][:60]} conflicts with an earlier value in the rule")
        return ""

    conditions = _CLAUSE_PATTERN.sub(extract_clause, conditions).strip()
    period = TimeRange.from_bounds(values.pop("since", None), values.pop("until", None), timezone)
    rule = Rule(line_number, text, _parse_patterns(conditions), period, **values)
    if rule.incident_id and (conditions or period or rule.kind):
        raise ValueError("an incident's id cannot be combined with other conditions")
    if not (conditions or period or rule.kind or rule.incident_id or rule.is_fallback):
        raise ValueError("an address or a port is missing")
    return rule


def _parse_clause(clause: re.Match[str]) -> tuple[str, Any]:
    if clause["time"]:
        return clause["since"], clause["time"].rstrip(",;")
    if incident_id := clause["incident_id"]:
        if not re.fullmatch("[0-9a-f]{12}", incident_id):
            raise ValueError(f"{incident_id[:60]} is not an incident's id, which has 12 digits")
        return "incident_id", incident_id
    if clause["is_fallback"]:
        return "is_fallback", True
    return "kind", normalize_kind(clause["kind"] or clause["plugin_kind"])


def _parse_patterns(text: str) -> list[FlowPattern]:
    """Return one pattern for each combination of the alternatives in `text`."""
    conditions = _parse_conditions(text) if text else []
    if math.prod(map(len, conditions)) > MAX_PATTERN_COUNT:
        raise ValueError(f"its alternatives have over {MAX_PATTERN_COUNT:,} combinations")
    patterns = []
    for combination in product(*conditions):
        pattern: FlowPattern = {}
        for token, values in combination:
            if any(pattern.setdefault(field, value) != value for field, value in values.items()):
                raise ValueError(
                    f"{token[:60]} conflicts with an earlier value in the rule. Join alternatives "
                    "with `or`"
                )
        # An address without `from` or `to` matches either endpoint.
        if not (network := pattern.pop("either", None)):
            patterns.append(pattern)
        elif unassigned_endpoints := [name for name in ENDPOINT_FIELDS if name not in pattern]:
            patterns += [pattern | {name: network} for name in unassigned_endpoints]
        else:
            raise ValueError("a rule can have at most two addresses")
    return patterns


def _parse_conditions(text: str) -> list[list[tuple[str, FlowPattern]]]:
    """Return the alternatives of each condition, as their tokens and values."""
    normalized = _PROTOCOL_SEPARATOR_PATTERN.sub(r" \1 ", re.sub("-?>", " -> ", text))
    has_arrow = "->" in normalized
    conditions: list[list[tuple[str, FlowPattern]]] = []
    endpoint = previous_endpoint = "src" if has_arrow else None
    is_alternative = False
    tokens = iter(re.findall(r"([,;][\s,;]*(?:and )?|and )?([^\s,;]+)", normalized.rstrip(" ,;")))
    for separator, token in tokens:
        if token in ENDPOINTS_BY_KEYWORD:
            endpoint = ENDPOINTS_BY_KEYWORD[token]
        elif token == "or" and conditions:
            endpoint, is_alternative = previous_endpoint, True
        elif token not in IGNORED_KEYWORDS:
            if token in ("domain", "protocol"):
                token = f"{token} {next(tokens, ('', ''))[1]}"
            values = _parse_token(token, endpoint)
            if not is_alternative:
                _reject_address_list(conditions, separator, values)
                conditions.append([])
            elif conditions[-1][0][1].keys() != values.keys():
                raise ValueError(f"{token[:60]} is not of the same type as the value before or")
            conditions[-1].append((token, values))
            previous_endpoint, is_alternative = endpoint, False
            if "protocol" not in values and not (endpoint == "src" and has_arrow):
                endpoint = None
    if endpoint or is_alternative or not conditions:
        raise ValueError("an address or a port is missing")
    return conditions


def _reject_address_list(
    conditions: list[list[tuple[str, FlowPattern]]], separator: str, values: FlowPattern
) -> None:
    """Raise ValueError for `from A, B`, which would match only the flows between A and B."""
    previous_values = conditions[-1][-1][1] if conditions else {}
    if separator and "either" in values and previous_values.keys() & set(ENDPOINT_FIELDS):
        raise ValueError("a list of addresses is ambiguous. Join alternatives with `or`")


def _parse_token(token: str, endpoint: str | None) -> FlowPattern:
    if token == "failed":
        return {"is_failed": True}
    if (name := token.removeprefix("protocol ")) in PROTOCOLS or name != token:
        if name not in PROTOCOLS and not (re.fullmatch("[0-9]{1,3}", name) and int(name) < 256):
            raise ValueError(f"{token[:60]} has no valid protocol name or number")
        return {"protocol": (PROTOCOLS.get(name) or int(name),) * 2}
    if port_range := _PORT_RANGE_PATTERN.fullmatch(token):
        min_port, max_port = int(port_range[1]), int(port_range[2] or port_range[1])
        if not min_port <= max_port < 1 << 16:
            raise ValueError(f"{token} is not a valid port or port range")
        return {"sport" if endpoint == "src" else "dport": (min_port, max_port)}
    if host_and_port := _HOST_AND_PORT_PATTERN.fullmatch(token):
        host = _parse_token(host_and_port[1] or host_and_port[2], endpoint or "dst")
        return host | _parse_token(host_and_port[3], endpoint)
    return _parse_host(token, endpoint)


def _parse_host(token: str, endpoint: str | None) -> FlowPattern:
    domain = DOMAIN_PATTERN.fullmatch(name := token.removeprefix("domain "))
    if domain or (name and name != token):
        if endpoint == "src":
            raise ValueError(f"{name[:60]} is a domain, but only a destination has a name")
        return {"domain": domain[1] if domain else unquote(name)}
    try:
        network = ipaddress.ip_network(token, strict=False)
    except ValueError:
        raise ValueError(
            f"{token[:60].strip()} is not a valid address, network, port, domain or kind. "
            "A comment or a heading must follow a # sign"
        ) from None
    if not network.prefixlen:
        raise ValueError(f"{token} would match every address")
    address = int.from_bytes(pack_address(str(network.network_address)))
    return {endpoint or "either": (address, 128 - network.max_prefixlen + network.prefixlen)}
