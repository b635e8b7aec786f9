"""The SDK's documented names, members, parameters and constants (docs/plugins.md)."""

import inspect
from annotationlib import Format, get_annotations
from importlib import import_module
from typing import Literal, get_args, get_origin

from tests.released.snapshot import assert_snapshot_subset

SUBMODULES = ("checks", "estimators", "graphs", "loaders", "models", "networks", "steps")
OPAQUE_NAMES = ("keras", "hookimpl")  # third-party objects; inspecting keras would import it


def describe_call(name, function):
    """Yield `name(a)`, `name(a, b)` and so on, so that a new last parameter is compatible."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [parameter for parameter in signature.parameters if parameter != "self"]
    for count in range(1, len(parameters) + 1):
        yield f"{name}({', '.join(parameters[:count])})"


def describe_literal(name, annotation):
    annotation = getattr(annotation, "__value__", annotation)  # a `type` statement
    if get_origin(annotation) is Literal:
        yield from (f"{name} accepts {choice!r}" for choice in get_args(annotation))


def describe_value(name, value):
    yield name
    yield from describe_literal(name, value)
    if isinstance(value, str | int):
        yield f"{name} = {value!r}"
    elif inspect.isfunction(value):
        yield from describe_call(name, value)


def describe_class(name, cls):
    for base in cls.__mro__:
        if not base.__module__.startswith("idskit"):
            continue
        for member, value in dict(vars(base)).items():  # reading a signature may add an entry
            if member == "__init__":
                yield from describe_call(name, value)
            else:
                yield from describe_value(f"{name}.{member}", value)
        for member, annotation in get_annotations(base, format=Format.FORWARDREF).items():
            yield f"{name}.{member}"
            yield from describe_literal(f"{name}.{member}", annotation)


def describe_module(prefix, module):
    for member in getattr(module, "__all__", None) or vars(module):
        name, value = f"{prefix}.{member}", getattr(module, member)
        if member in OPAQUE_NAMES:
            yield name
            continue
        yield from describe_value(name, value)
        if inspect.isclass(value):
            yield from describe_class(name, value)
        elif inspect.ismodule(value) and value.__name__.startswith("idskit."):
            yield from describe_module(name, value)


def test_documented_names_are_unchanged():
    names = ["sdk", *(f"sdk.{submodule}" for submodule in SUBMODULES)]
    items = [
        item for name in names for item in describe_module(name, import_module(f"idskit.{name}"))
    ]
    assert_snapshot_subset("sdk", items)
