"""Released functions, parameters, result attributes and table columns of the Python API."""

import inspect
import shutil
from annotationlib import Format
from typing import get_args

import pandas as pd

import idskit
from tests.released.scenario import RECIPE, make_training_flows
from tests.released.snapshot import assert_snapshot_subset, list_key_paths


def describe_parameters(name, function):
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    for index, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = get_args(parameter.annotation)
            yield from (f"{name} keyword {key}" for key in options.__optional_keys__)
            continue
        kind = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"positional {index}"
        yield f"{name} {kind} {parameter.name}"
        if not callable(parameter.default):  # neither `Parameter.empty` nor a callback
            yield f"{name} {kind} {parameter.name} default={parameter.default!r}"


def describe_table(name, table):
    if table.index.name:
        yield f"{name} index {table.index.name}"
    if not name.endswith(".confusion"):  # its columns are class names
        yield from (f"{name} column {column}" for column in table.columns)


def describe_result(result):
    for attribute in dir(result):
        if not attribute.startswith("_"):
            name, value = f"{type(result).__name__}.{attribute}", getattr(result, attribute)
            yield name
            if isinstance(value, pd.DataFrame):
                yield from describe_table(name, value)
            else:
                yield from list_key_paths(value, name)


def test_names_and_parameters_are_unchanged():
    members = {name: getattr(idskit, name) for name in idskit.__all__}
    members |= {f"Detector.{name}": member for name, member in vars(idskit.Detector).items()}
    items = [name for name in members if "._" not in name]
    for name in items.copy():
        member = members[name]
        if inspect.isfunction(member):
            items += describe_parameters(name, member)
        elif inspect.isclass(member) and issubclass(member, idskit.IdskitError):
            items.append(f"{name} is an IdskitError")
    assert_snapshot_subset("api_signatures", items)


def test_result_attributes_and_columns_are_unchanged(scenario, idskit_home, monkeypatch):
    shutil.copytree(scenario.directory / "home", idskit_home)
    monkeypatch.chdir(scenario.directory)
    settings = {"model.rounds": 8, "sample.most_rows": 100}
    detector = idskit.load("base")
    results = [
        detector,
        idskit.train("train.log", "api", recipe=RECIPE, test="train.log", settings=settings),
        idskit.score("logs", "base", all=True, allow="allow.txt"),
        idskit.score("train.log", "base", all=True),  # no drift, so it has `false_alarms`
        idskit.compare(["base@1", "base@2", "leaky"], on=["train.log", "frozen.log"]),
        idskit.inspect("logs"),
    ]
    predictions = detector.predict(pd.DataFrame(make_training_flows()))
    items = [item for result in results for item in describe_result(result)]
    items += describe_table("Detector.predict", predictions)
    assert_snapshot_subset("api_results", items)
