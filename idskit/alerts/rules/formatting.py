"""Writing rules. Text from the evidence is reformatted or escaped, so it cannot add a rule."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from idskit.alerts.rules.syntax import BUILT_IN_KINDS, DOMAIN_PATTERN, normalize_kind
from idskit.flows.records.common import PROTOCOLS, PROTOCOLS_WITH_PORTS
from idskit.utils.ip_addresses import INVALID_ADDRESS, format_packed_address, pack_address

_PROTOCOL_NAMES = {number: name for name, number in reversed(PROTOCOLS.items())}


def format_conditions(
    *,
    src: Sequence[str] = (),
    sport: Sequence[int] = (),
    dst: Sequence[str] = (),
    domain: Sequence[str] = (),
    protocol: Sequence[int] = (),
    dport: Sequence[int | str] = (),
) -> str | None:
    """Return the conditions with these alternatives, or None if a host is not an IP address.

    A string in `dport` is a range.
    """
    sources, targets = (sorted(set(map(pack_address, hosts))) for hosts in (src, dst))
    if INVALID_ADDRESS in (*sources, *targets):
        return None
    if protocol and not any(number in PROTOCOLS_WITH_PORTS for number in protocol):
        sport = dport = ()
    clauses = (
        _format_alternatives("from ", map(format_packed_address, sources)),
        _format_alternatives("from port ", sport),
        _format_alternatives("to ", map(format_packed_address, targets)),
        _format_alternatives("" if targets else "to ", map(_format_domain, sorted(domain))),
        _format_alternatives("", (_PROTOCOL_NAMES.get(n, f"protocol {n}") for n in protocol)),
        _format_alternatives("port ", dport),
    )
    return " ".join(filter(None, clauses))


def format_period(since: datetime | None, until: datetime | None) -> str:
    """Return the conditions of a period, in UTC."""
    return " ".join(
        f"{keyword} {time.astimezone(UTC).isoformat().removesuffix('+00:00')}Z"
        for keyword, time in (("since", since), ("until", until))
        if time
    )


def format_kind(kind: str) -> str:
    """Return the condition on an incident's `kind`."""
    return kind if kind in BUILT_IN_KINDS else f"kind {normalize_kind(kind)}"


def _format_alternatives(prefix: str, values: Iterable[object]) -> str:
    alternatives = " or ".join(map(str, values))
    return alternatives and prefix + alternatives


def _format_domain(name: str) -> str:
    if (match := DOMAIN_PATTERN.fullmatch(name)) and match[1] == name:
        return name
    # With its first character escaped, no name is a keyword.
    return "domain " + "".join(f"%{byte:02X}" for byte in name[:1].encode()) + quote(name[1:], "")
