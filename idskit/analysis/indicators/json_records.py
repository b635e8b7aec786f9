"""Indicators in JSON: STIX 2 bundles, MISP events and attributes, and other lists of records."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from idskit.analysis.indicators.records import NOT_FOR_DETECTION, REVOKED, get_field_role
from idskit.analysis.indicators.values import NOT_UNDERSTOOD, OTHER_TYPE

# Comment lines and code fences may surround a document that was copied from a page.
_SKIPPED_LINES = r"(?:\s*+(?://|#|```)[^\r\n]*+)*+\s*+"
JSON_START = re.compile(_SKIPPED_LINES + r'(?=\{|\[\s*[\[{"\]])')
QUALIFYING_ROLES = ("type", "to_ids", "revoked")

_DOCUMENT_START = re.compile(_SKIPPED_LINES + r"(?=\S)")
_STIX_OBSERVABLE_TYPES = ("ipv4-addr", "ipv6-addr", "domain-name", "url")
_STIX_STRING = r"'(?:[^'\\]++|\\.)*+'"
_STIX_LITERAL = re.compile(rf"{_STIX_STRING}|\d+")
# A comparison, or else a string or an OR outside of one.
_STIX_TOKEN = re.compile(
    rf"(?<![\w-])(?P<path>[\w-]++:(?:[\w.*\[\]-]++|{_STIX_STRING})++)\s*+"
    r"(?P<operator>(?:NOT\s++)?(?:[!<>]?=|[<>]|[A-Z]++))\s*+"
    rf"(?P<operand>{_STIX_STRING}|\d++|\((?:{_STIX_STRING}|[\d\s,])*+\))|{_STIX_STRING}|\b(?P<or>OR)\b"
)
_STIX_VALUE_PATH = re.compile(
    r"(ipv[46]-addr|domain-name|url):value|domain-name:resolves_to_refs\[.*\]\.value|"
    r"network-traffic:((dst|src)_ref\.value|.*request_header\.'?Host'?)"
)
_MISP_CONTAINERS = ("response", "Event", "Object", "Attribute")
_MISP_NETWORK_TYPE = re.compile(r"(ip-(src|dst)|domain|hostname|url)(\|(port|ip))?")


class Entry(NamedTuple):
    """One value of a JSON file, or the `cause` for which an object has none."""

    text: str
    cause: str | None = None
    port: str | None = None
    valid_until: str | None = None
    # `QUALIFYING_ROLES`, from the other keys of a record that is neither STIX nor MISP.
    type: str | None = None
    to_ids: str | None = None
    revoked: str | None = None


def read_json_entries(text: str) -> tuple[str, list[Entry]]:
    """Return the name of the format of `text`, and its entries. Raise `JSONDecodeError`."""
    documents, decoder, offset = [], json.JSONDecoder(), 0
    while start := _DOCUMENT_START.match(text, offset):  # one document, or JSON Lines
        document, offset = decoder.raw_decode(text, start.end())
        documents += document if isinstance(document, list) else [document]
    records = [document for document in documents if isinstance(document, dict)]
    objects = [item for record in records for item in _list_objects(record.get("objects", record))]
    if any("--" in str(item.get("id")) and "type" in item for item in objects):
        return "STIX", list(_read_stix_objects(objects))
    if any("to_ids" in record or record.keys() & _MISP_CONTAINERS for record in records):
        return "MISP", [entry for record in records for entry in _read_misp_node(record, False)]
    return "JSON", list(_read_other_records(documents, {}))


def _list_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is dict]


def _read_stix_objects(objects: list[dict[str, Any]]) -> Iterator[Entry]:
    indicators = [item for item in objects if item.get("type") == "indicator"]
    # Beside indicators, observables are context, which includes the victims.
    for item in () if indicators else objects:
        if item.get("type") in _STIX_OBSERVABLE_TYPES:
            yield Entry(str(item.get("value")))
    # Revocation is permanent, and otherwise the latest version of an object counts.
    revoked_ids = {str(item.get("id")) for item in indicators if item.get("revoked") is True}
    indicators.sort(key=lambda item: str(item.get("modified")).removesuffix("Z"))
    versions = {str(item.get("id", index)): item for index, item in enumerate(indicators)}
    for identifier, item in versions.items():
        pattern = str(item.get("pattern"))
        if identifier in revoked_ids:
            yield Entry(pattern, REVOKED)
        elif item.get("pattern_type", "stix") != "stix":
            yield Entry(pattern, OTHER_TYPE)
        else:
            yield from _read_stix_pattern(pattern, str(item.get("valid_until")))


def _read_stix_pattern(pattern: str, valid_until: str) -> list[Entry]:
    """Return the hosts and URLs that `pattern` requires. Of its other conditions, ports count."""
    alternatives: list[dict[str, list[str]]] = [{}]  # the operands, by object path
    cause = NOT_UNDERSTOOD
    for token in _STIX_TOKEN.finditer(pattern):
        if token["or"]:
            alternatives.append({})
        elif token["operator"] in ("=", "IN", "ISSUBSET", "LIKE"):
            operands = [
                re.sub(r"\\(.)", r"\1", value.strip("'")) if "\\" in value else value.strip("'")
                for value in _STIX_LITERAL.findall(token["operand"])
            ]
            if token["operator"] == "LIKE":
                operands = [value.rstrip("%").replace("%", "*") for value in operands]
            alternatives[-1].setdefault(token["path"], []).extend(operands)
            cause = OTHER_TYPE
    entries = []
    for operands_by_path in alternatives:
        if "network-traffic:dst_ref.value" in operands_by_path:  # then the source is the victim
            operands_by_path.pop("network-traffic:src_ref.value", None)
        entries += [
            Entry(value, None, port, valid_until)
            for path, values in operands_by_path.items()
            if _STIX_VALUE_PATH.fullmatch(path)
            for port in operands_by_path.get(_get_port_path(path), [None])
            for value in values
        ]
    return entries or [Entry(pattern, cause)]


def _get_port_path(value_path: str) -> str:
    return f"network-traffic:{'src' if 'src_ref' in value_path else 'dst'}_port"


def _read_misp_node(node: dict[str, Any], is_deleted: bool) -> Iterator[Entry]:
    """Yield the attributes under `node`, but not those of related events or proposals."""
    is_deleted = is_deleted or node.get("deleted") in (True, "1")
    if "type" not in node or "value" not in node:
        for key in _MISP_CONTAINERS:
            for child in _list_objects(node.get(key)):
                yield from _read_misp_node(child, is_deleted)
        return
    value, attribute_type = str(node["value"]), str(node["type"])
    if not _MISP_NETWORK_TYPE.fullmatch(attribute_type):
        yield Entry(value, OTHER_TYPE)
    elif is_deleted or node.get("to_ids") in (False, "0", "false"):
        yield Entry(value, REVOKED if is_deleted else NOT_FOR_DETECTION)
    elif attribute_type.endswith("|port"):
        host, _, port = value.partition("|")
        yield Entry(host, port=port)
    else:
        yield from map(Entry, value.split("|") if "|" in attribute_type else [value])


def _read_other_records(node: Any, qualifiers: dict[str, str] | None) -> Iterator[Entry]:
    """Yield the values under `node`. `qualifiers` is None under a key that holds no indicator."""
    if isinstance(node, str) and node and qualifiers is not None:
        yield Entry(node, **qualifiers)
    elif isinstance(node, list):
        for item in node:
            yield from _read_other_records(item, qualifiers)
    elif isinstance(node, dict):
        qualifiers = {
            role: str(item)
            for key, item in node.items()
            if (role := get_field_role(key)) and role != "value"
        }
        for key, item in node.items():
            is_value = get_field_role(key) == "value"
            yield from _read_other_records(item, qualifiers if is_value else None)
