"""Validation and conversion of API arguments, as Typer does for the command line."""

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import Input
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.validation import ArgumentError, validate_choice

DataArgument: TypeAlias = Input | Iterable[Input]
PathArgument: TypeAlias = str | os.PathLike[str]
DateOrder = Literal["dmy", "mdy"]


class ReadArguments(TypedDict, total=False):
    """The keyword arguments for reading input files, accepted by every function with data."""

    format: str
    label: str
    benign: str | int | Iterable[str | int]
    timezone: str
    date_order: DateOrder


def build_read_options(read_arguments: ReadArguments) -> ReadOptions:
    """Return `read_arguments` as ReadOptions. Raise TypeError for an unknown keyword."""
    for name in read_arguments.keys() - ReadArguments.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    if date_order := read_arguments.get("date_order"):
        validate_choice("date_order", date_order, DateOrder)
    return ReadOptions(
        format=read_arguments.get("format"),
        timezone=read_arguments.get("timezone"),
        date_order=date_order,
        label=None if read_arguments.get("label") is None else str(read_arguments["label"]),
        benign=normalize_strings(read_arguments.get("benign")),
    )


def normalize_strings(value: object) -> tuple[str, ...]:
    """Return None, one value or an iterable of values as a tuple of strings."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return () if value is None else (str(value),)


def normalize_inputs(data: Any, allow_empty: bool = False) -> list[Input]:
    """Return `data` as a list of paths, with `~` expanded, and pandas DataFrames."""
    is_single_input = (
        is_pandas_dataframe(data)
        or isinstance(data, str | os.PathLike)
        or not isinstance(data, Iterable)
    )
    inputs = [] if data is None else [data] if is_single_input else list(data)
    if not inputs and not allow_empty:
        raise InputError("No data was provided. Pass paths or pandas DataFrames.")
    if not all(is_pandas_dataframe(item) or isinstance(item, str | os.PathLike) for item in inputs):
        raise InputError(
            f"Cannot read data of type {type(data).__name__}. Pass paths or pandas DataFrames."
        )
    return [item if is_pandas_dataframe(item) else os.path.expanduser(item) for item in inputs]  # noqa: PTH111


def format_settings(settings: Mapping[str, object] | None) -> list[str]:
    """Return `settings` as the `KEY=VALUE` strings of `--set`."""
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=_to_json_value)}"
        for key, value in (settings or {}).items()
    ]


def _to_json_value(value: Any) -> Any:
    """Return a NumPy value as its Python equivalent, and any other value as a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def validate_integer(parameter: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int. Raise ArgumentError unless it is an integer within the bounds."""
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(parameter, f"must be an integer of at least {minimum}, got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise ArgumentError(parameter, f"must be at most {maximum}, got {value}.")
    return int(value)


def expand_path(path: PathArgument | None) -> Path | None:
    """Return `path` with `~` expanded, or None for None."""
    return None if path is None else Path(path).expanduser()


def open_repository(home: PathArgument | None) -> ModelRepository:
    """Return the model repository in `home`, or the default one for None."""
    return ModelRepository(expand_path(home))


def get_home(repository: ModelRepository) -> Path:
    """Return the absolute directory of `repository`."""
    return repository.path.parent.absolute()
