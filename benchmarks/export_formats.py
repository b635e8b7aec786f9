"""Validate the exports of every case against the formats' own schemas.

Usage: python -m benchmarks.export_formats EVE_SCHEMA ECS_FIELDS DIRECTORY...

EVE_SCHEMA is etc/schema.json of Suricata's source. ECS_FIELDS is ECS's ecs_flat, as YAML or JSON.
It needs the package stix2-validator, which includes the STIX schemas.
"""

import json
import sys
import tempfile
from collections import Counter
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

import jsonschema
import yaml
from stix2validator import ValidationOptions, validate_string

import idskit

SUFFIXES = ("eve.json", "ecs.jsonl", "stix.json")
ECS_TYPES = {"long": int, "float": float}
ECS_PARSERS = {"ip": ip_address, "date": datetime.fromisoformat}


def list_ecs_errors(document, fields, prefix=""):
    """Yield each field that ECS does not define, or whose value has another type."""
    for key, value in document.items():
        field = fields.get(name := prefix + key)
        if isinstance(value, dict) and not field:
            yield from list_ecs_errors(value, fields, f"{name}.")
        elif not field or isinstance(value, list) != ("array" in field["normalize"]):
            yield name
        else:
            allowed = [item["name"] for item in field.get("allowed_values", ())]
            expected_type = dict if field["type"] == "object" else ECS_TYPES.get(field["type"], str)
            for item in value if isinstance(value, list) else [value]:
                ECS_PARSERS.get(field["type"], str)(item)
                if not isinstance(item, expected_type) or (allowed and item not in allowed):
                    yield name


def main():
    eve_schema_path, ecs_fields_path, *cases = map(Path, sys.argv[1:])
    eve_validator = jsonschema.Draft202012Validator(json.loads(eve_schema_path.read_text()))
    ecs_fields = yaml.load(ecs_fields_path.read_text(), yaml.CSafeLoader)
    counts, errors = Counter(), Counter()
    with tempfile.TemporaryDirectory() as directory:
        eve, ecs, stix = paths = [Path(directory, suffix) for suffix in SUFFIXES]
        for case in filter(Path.is_dir, cases):
            idskit.score(case, export=paths, keep=False)
            for record in map(json.loads, eve.read_text().splitlines()):
                counts["EVE alerts"] += 1
                errors.update(f"EVE: {item.message}" for item in eve_validator.iter_errors(record))
            for record in map(json.loads, ecs.read_text().splitlines()):
                counts["ECS events"] += 1
                errors.update(f"ECS: {name}" for name in list_ecs_errors(record, ecs_fields))
            counts["STIX objects"] += len(json.loads(text := stix.read_text())["objects"])
            result = validate_string(text, ValidationOptions(version="2.1"))
            errors.update(f"STIX: {item}" for item in (*result.errors, *(result.warnings or ())))
    print(json.dumps({"validated": counts, "errors": errors}, indent=2))


if __name__ == "__main__":
    main()
