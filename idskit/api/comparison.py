"""The API function `compare`. The comparison code is imported when it is called."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from idskit.api import arguments
from idskit.api.arguments import DataArgument, PathArgument, ReadArguments
from idskit.api.results import CompareResult
from idskit.api.scoring import ModelReference, open_stored_model
from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.workflows.output_files import filter_bundle_paths, write_output_file


def compare(
    models: "ModelReference | Iterable[ModelReference]",
    *,
    on: DataArgument | None = None,
    html: PathArgument | None = None,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **reading: Unpack[ReadArguments],
) -> CompareResult:
    """Rank `models` by macro-F1 on the labeled data `on`, or else on their shared test rows."""
    from idskit.workflows.scoring.compare import compare_models

    refs = [models] if isinstance(models, str) or not isinstance(models, Iterable) else models
    if not (stored_models := [open_stored_model(model, home) for model in refs]):
        raise SettingError("models is empty. Pass at least one model to compare.")
    datasets = arguments.normalize_inputs(on, allow_empty=True)
    options = arguments.build_read_options(reading)
    repository = arguments.open_repository(home)
    report = compare_models(
        stored_models,
        repository,
        datasets=datasets,
        options=options,
        progress=progress,
    )
    if html_path := arguments.expand_path(html):
        from idskit.report.html import render_comparison_html

        input_paths: list[str | Path] = [
            *filter_bundle_paths(model.ref for model in stored_models),
            *(path for path in datasets if isinstance(path, str)),
            repository.path,
        ]
        write_output_file(html_path, render_comparison_html(report).encode(), input_paths)
    for entry in report.unranked:
        warnings.warn(f"{entry.model} is not ranked: {entry.reason}.", stacklevel=2)
    return CompareResult(report.models[0].model if report.models else None, report)
