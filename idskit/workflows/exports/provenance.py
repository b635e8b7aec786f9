"""Recognizing earlier exports, which are the only existing files that an export may replace."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from idskit.workflows.exports.indicators import CSV_COLUMNS

MAX_DOCUMENT_BYTES = 1 << 26
_CSV_HEADER = ",".join(CSV_COLUMNS).encode() + b"\n"
_CSV_ROW = re.compile(rb"([^,]*,){%d}[0-9a-f]{12}( [0-9a-f]{12})*\n" % (len(CSV_COLUMNS) - 1))


def is_eve_export(path: Path) -> bool:
    """Return whether `path` has only alerts of idskit, unlike a log of Suricata."""
    return _match_json_lines(path, lambda event: event["alert"]["signature"].startswith("idskit "))


def is_ecs_export(path: Path) -> bool:
    """Return whether `path` has only events of idskit."""
    return _match_json_lines(path, lambda event: event["observer"]["product"] == "idskit")


def is_stix_export(path: Path) -> bool:
    """Return whether `path` is a bundle whose objects were all created by idskit."""

    def has_only_own_objects(bundle: Any) -> bool:
        identity, *objects = bundle["objects"]
        return identity["name"] == "idskit" and all(
            item["created_by_ref"] == identity["id"] for item in objects
        )

    with path.open("rb") as file:
        return _match_json(file.read(MAX_DOCUMENT_BYTES), has_only_own_objects)


def is_indicator_export(path: Path) -> bool:
    """Return whether `path` has the columns of an export, and each row names an incident."""
    with path.open("rb") as file:
        return file.read(len(_CSV_HEADER)) == _CSV_HEADER and all(map(_CSV_ROW.fullmatch, file))


def _match_json_lines(path: Path, predicate: Callable[[Any], bool]) -> bool:
    with path.open("rb") as file:
        lines = iter(partial(file.readline, MAX_DOCUMENT_BYTES), b"")
        return all(_match_json(line, predicate) for line in lines)


def _match_json(text: bytes, predicate: Callable[[Any], bool]) -> bool:
    """Return `predicate` of the document in `text`, or false if it has another structure."""
    try:
        return predicate(json.loads(text))
    except AttributeError, LookupError, RecursionError, TypeError, ValueError:
        return False
