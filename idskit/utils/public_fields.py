"""The fields of a result that `--json` and DataFrames include."""

from dataclasses import fields
from functools import cache

# Field metadata: the field serves only the terminal and HTML reports.
RENDERING_ONLY = {"is_rendering_only": True}


@cache
def list_public_fields(dataclass_type: type) -> list[str]:
    """Return the names of the fields of `dataclass_type`, except those with RENDERING_ONLY."""
    return [field.name for field in fields(dataclass_type) if field.metadata != RENDERING_ONLY]


def get_public_values(instance: object) -> dict[str, object]:
    """Return the public fields of the dataclass `instance`, by name."""
    dataclass_type: type = type(instance)
    return {name: getattr(instance, name) for name in list_public_fields(dataclass_type)}
