"""Serialization of workflow results for `--json`."""

import json
import math
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

from idskit.utils.public_fields import get_public_values


def format_json(result: object) -> str:
    """Return `result` as one JSON document. Dataclass field names become keys."""
    return json.dumps(_to_json_value(result), indent=2, allow_nan=False)


def _to_json_value(value: Any) -> Any:
    if is_dataclass(value):
        value = get_public_values(value)
    if isinstance(value, dict):
        # Unlabeled input has no metrics, so the key is omitted instead of being null.
        return {
            key: _to_json_value(item)
            for key, item in value.items()
            if not (key == "metrics" and item is None)
        }
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.isoformat() if isinstance(value, datetime) else value
