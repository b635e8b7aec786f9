"""The description and names of an indicator's incident."""

from collections.abc import Mapping, Sequence
from typing import Any

from idskit.alerts.behaviors import INDICATOR_MATCH

# How a row involves the indicator.
CONTACT, INBOUND, LOOKUP = "contact", "inbound", "lookup"
OTHER_PORT, EXPIRED = "for another port", "expired"

_SHARED_CAVEAT = "but widely shared"
_LOOKUP_TEMPLATE = "{indicator} is listed in {indicator_file}, and {source} looked up {names}"


def describe_match(
    measurements: Mapping[str, Any], matched_names: Sequence[str], row_names: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the template of the description, and the incident's names.

    The names in the rows describe a listed server, but not a listed client or resolver.
    """
    relation = measurements["relation"]
    template = _LOOKUP_TEMPLATE if relation == LOOKUP else INDICATOR_MATCH.template
    if caveat := measurements.get("mismatch", _SHARED_CAVEAT * ("is_shared_host" in measurements)):
        template = template.replace(", and ", f" ({caveat}), and ")
    has_server_names = relation == CONTACT and measurements["matched_table"] != "dns"
    return template, list(matched_names or (row_names if has_server_names else ()))
