"""Compare the current names with the released ones in `snapshots/`.

A snapshot has one released item per line. New items may appear without a change to it. A missing
item breaks users' programs or stored models: restore the name, and do not edit the snapshot.
"""

from dataclasses import fields, is_dataclass
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")

# Mappings whose keys are data, such as class, column or model names, with their nesting depth.
DATA_KEY_DEPTHS = {
    "after": 1,
    "before": 1,
    "confusion": 2,
    "differences": 2,
    "encoder": 1,
    "importance": 1,
    "kinds": 1,
    "labels": 1,
    "matrix": 2,
    "meanings": 1,
    "passed_over": 1,
    "per_class": 1,
    "plugins[].settings": 1,
    "profile": 1,
    "sampled.test": 1,
    "sampled.training": 1,
    "skipped_by_cause": 1,
    "suppressed": 1,
    "tallies": 1,
    "verdicts": 1,
}


def assert_snapshot_subset(snapshot_name, actual_items):
    expected = (SNAPSHOT_DIRECTORY / f"{snapshot_name}.txt").read_text("utf-8").splitlines()
    assert expected, f"snapshots/{snapshot_name}.txt is empty"
    missing = sorted(set(expected) - set(actual_items))
    assert not missing, "\n".join([f"Released in {snapshot_name}.txt, but missing:", *missing])


def list_key_paths(value, path="", data_key_depth=0):
    """Yield each key path in `value`, with `[]` for a list item and `*` for a data key."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        for key, child in value.items():
            child_path = f"{path}.{'*' if data_key_depth else key}"
            yield child_path
            depth = data_key_depth - 1 if data_key_depth else get_data_key_depth(child_path)
            yield from list_key_paths(child, child_path, depth)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from list_key_paths(item, f"{path}[]")


def get_data_key_depth(path):
    return next((depth for key, depth in DATA_KEY_DEPTHS.items() if path.endswith(f".{key}")), 0)
