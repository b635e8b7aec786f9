"""The wording of an incident's protocols and ports, as a count or by number."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from idskit.alerts.incidents.row_sample import RowSample
from idskit.flows.records.common import ICMP_PAIRS, PROTOCOLS

PROTOCOL_NAMES = {number: name.upper() for name, number in reversed(PROTOCOLS.items())}
MAX_NAMED_PORT_COUNT = 3
# Far enough above a half that sampling error cannot make "mostly" untrue.
MIN_MAIN_FRACTION = 0.7


def get_protocol_name(number: int) -> str:
    """Return the name of IP protocol `number`, such as "TCP", or "protocol N" if it has none."""
    return PROTOCOL_NAMES.get(number, f"protocol {number}")


def get_port_noun(protocols: Sequence[int]) -> str:
    """Return "port", after the protocol's name if there is only one."""
    return f"{get_protocol_name(protocols[0])} port" if len(protocols) == 1 else "port"


def format_port_count(protocols: Sequence[int], ports: Collection[int], port_count: int) -> str:
    """Return "8 TCP ports" or "ICMP and 1 port". `ports` are the first of at least two."""
    if 0 in ports and ICMP_PAIRS.keys() & protocols:  # ICMP is counted as port 0
        return f"ICMP and {port_count - 1:,} port{'s' * (port_count > 2)}"
    return f"{port_count:,} {get_port_noun(protocols)}s"


def format_all_ports(protocols: Sequence[int], ports: Collection[int], sample: RowSample) -> str:
    """Return "TCP ports 80 and 443" or "ICMP and port 443", or "" if `ports` cannot be named.

    `sample` has rows of the traffic, and shows which of `ports` are only ICMP codes.
    """
    if len(ports) > MAX_NAMED_PORT_COUNT:
        return ""
    if not (icmp_protocols := ICMP_PAIRS.keys() & protocols):
        return _format_port_list(ports, get_port_noun(protocols))
    if (sampled_ports := set(_list_sampled_ports(sample))) and set(sample["dport"]) >= set(ports):
        names = ", ".join(map(get_protocol_name, sorted(icmp_protocols)))
        return f"{names} and {_format_port_list(sampled_ports)}"
    return ""


def format_main_ports(sample: RowSample) -> str:
    """Return the few ports that most rows of `sample` use, or "" if there are none."""
    counts = Counter(_list_sampled_ports(sample)).most_common(MAX_NAMED_PORT_COUNT)
    for length in range(1, len(counts) + 1):
        if sum(count for _, count in counts[:length]) >= MIN_MAIN_FRACTION * len(sample):
            return _format_port_list(port for port, _ in counts[:length])
    return ""


def _list_sampled_ports(sample: RowSample) -> list[int]:
    is_icmp = np.isin(sample["protocol"], list(ICMP_PAIRS))  # its `dport` is a code
    return list(map(int, sample["dport"][~is_icmp & (sample["dport"] >= 0)]))


def _format_port_list(ports: Iterable[int], noun: str = "port") -> str:
    *others, last = map(str, sorted(ports))
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
