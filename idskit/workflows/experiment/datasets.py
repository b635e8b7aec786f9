"""Matching a plan's datasets to the files that the command was given."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from idskit.contracts.architecture import Device
from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.training.feature_schema import DatasetOptions
from idskit.workflows.experiment.plan import DataSection
from idskit.workflows.training.request import TrainRequest

MODEL_NAME = "experiment"  # in each bundle, and so the default name of an imported run


def build_data_request(
    data: DataSection,
    plan_directory: Path,
    inputs: Sequence[Input],
    options: ReadOptions,
    device: Device,
) -> TrainRequest | None:
    """Return the training request of `data`, or None if no input matches its `files`."""
    paths: Sequence[Input] = inputs
    test_paths: list[str] = []
    if data.files or data.test:
        candidates = InputCollection(inputs, options).get_paths()
        test_paths = _match_paths(candidates, data.test)
        matches = _match_paths(candidates, data.files) if data.files else candidates
        frames = [item for item in inputs if is_pandas_dataframe(item) and not data.files]
        if not (paths := [*frames, *(path for path in matches if path not in test_paths)]):
            return None
        if data.test and not test_paths:
            raise InputError(
                f"No file matches {', '.join(data.test)}, the test set of {data.name}. Pass it too."
            )
    return TrainRequest(
        paths,
        MODEL_NAME,
        test_paths=test_paths,
        dataset_options=DatasetOptions(data.features, data.with_columns, data.without),
        label_rules_path=plan_directory / data.label_rules if data.label_rules else None,
        device=device,
        options=replace(
            options,
            label=data.label or options.label,
            benign=data.benign or options.benign,
            format=data.format or options.format,
        ),
    )


def _match_paths(paths: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the `paths` whose end matches a pattern, in the order of `patterns`."""
    matches = (
        path
        for pattern in patterns
        for path in paths
        if Path(path).absolute().full_match(PurePath("**", pattern), case_sensitive=False)
    )
    return list(dict.fromkeys(matches))
