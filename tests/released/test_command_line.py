"""Released commands, options, `--json` keys and alert columns."""

from typing import get_args

import polars as pl
from typer.main import get_command

from idskit.cli.app import app
from tests.released.snapshot import assert_snapshot_subset, list_key_paths


def describe_command(command, path):
    yield path
    argument_count = 0
    for parameter in command.params:
        names = parameter.opts
        if parameter.param_type_name != "option":
            argument_count += 1
            names = [f"argument {argument_count}"]
        is_repeatable = parameter.nargs < 0 or parameter.multiple
        choices = get_args(parameter.type_descriptor.annotation)
        for name in names:
            default = "required" if parameter.required else f"default={parameter.default!r}"
            yield f"{path} {name} {default}{' repeatable' if is_repeatable else ''}"
            yield from (
                f"{path} {name} choice={choice}" for choice in choices if isinstance(choice, str)
            )
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(subcommand, f"{path} {name}")


def test_commands_and_options_are_unchanged():
    assert_snapshot_subset("commands", describe_command(get_command(app), "idskit"))


def test_json_key_paths_are_unchanged(scenario):
    key_paths = [
        f"{command_name} {path}"
        for command_name, documents in scenario.documents.items()
        for document in documents
        for path in list_key_paths(document)
    ]
    assert_snapshot_subset("json_keys", key_paths)


def test_alert_columns_are_unchanged(scenario):
    readers = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
    columns = [
        f"{suffix} {column}"
        for suffix, read_alerts in readers.items()
        for column in read_alerts(scenario.directory / f"alerts.{suffix}").columns
    ]
    assert_snapshot_subset("alert_columns", columns)
