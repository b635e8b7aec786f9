"""The key paths of nested JSON records, and reading their values as columns."""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import reduce
from typing import Any

import polars as pl

from idskit.flows import limits

KeyPath = tuple[str, ...]

_NUMERIC_TYPES = {int, float, type(None)}


def collect_value_types(records: Iterable[dict[str, Any]]) -> dict[KeyPath, set[type]]:
    """Return the types of the values at each key path of `records`, to `limits.JSON_KEY_DEPTH`."""
    types_by_path: dict[KeyPath, set[type]] = {}
    for record in {_get_type_signature(record, 1): record for record in records}.values():
        for path, value in _iterate_members(record, ()):
            types_by_path.setdefault(path, set()).add(type(value))
    return types_by_path


def is_object_type(value_types: Set[type]) -> bool:
    """Return whether every non-null value at a path with `value_types` is an object."""
    return value_types - {type(None)} == {dict}


def is_numeric_type(value_types: Set[type]) -> bool:
    """Return whether every non-null value at a path with `value_types` is a number."""
    return value_types <= _NUMERIC_TYPES


def read_key_paths(
    text: bytes, paths: Mapping[str, KeyPath], numeric_columns: Set[str]
) -> pl.DataFrame:
    """Return the JSON lines in `text`, with a Float64 or String column for each of `paths`."""
    if not text:
        return pl.DataFrame()
    # A schema cannot have a key both as text and as a struct, so such keys are read separately.
    parents = {path[:length] for path in paths.values() for length in range(1, len(path))}
    parent_paths = {name: path for name, path in paths.items() if path in parents}
    leaf_paths = {name: path for name, path in paths.items() if path not in parents}
    members: dict[str, Any] = {}
    for name, (*parent_keys, key) in leaf_paths.items():
        parent = reduce(
            lambda node, parent_key: node.setdefault(parent_key, {}), parent_keys, members
        )
        parent[key] = pl.Float64 if name in numeric_columns else pl.String
    frame = pl.read_ndjson(text, schema=_build_schema(members))
    columns = {
        name: reduce(lambda cells, inner_key: cells.struct.field(inner_key), inner_keys, frame[key])
        for name, (key, *inner_keys) in leaf_paths.items()
    }
    if parent_paths:
        columns |= read_key_paths(text, parent_paths, numeric_columns).to_dict()
    return pl.DataFrame({name: columns[name] for name in paths})


def _build_schema(members: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: pl.Struct(_build_schema(member)) if isinstance(member, dict) else member
        for key, member in members.items()
    }


def _iterate_members(node: dict[str, Any], parent: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in node.items():
        yield (path := (*parent, key)), value
        if type(value) is dict and len(path) < limits.JSON_KEY_DEPTH:
            yield from _iterate_members(value, path)


def _get_type_signature(node: dict[str, Any], depth: int) -> tuple[object, ...]:
    """Return a key that is equal for objects with the same key paths and value types."""
    types = tuple(map(type, node.values()))
    if dict not in types or depth == limits.JSON_KEY_DEPTH:
        return (*node, types)
    children = (value for value in node.values() if type(value) is dict)
    return (*node, types, *(_get_type_signature(child, depth + 1) for child in children))
