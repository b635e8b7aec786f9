"""The API function `demo`. Its code is imported when it is called."""

from typing import TYPE_CHECKING

from idskit.api.arguments import PathArgument, expand_path
from idskit.api.display import ReportResult
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from idskit.workflows.demo.run import DemoResult


@translate_import_errors()
def demo(
    *, save: PathArgument | None = None, progress: ProgressCallback = ignore_progress
) -> "ReportResult[DemoResult]":
    """Analyze a synthetic log, then train and score. `save` is a directory for the two logs."""
    from idskit.report.demo import render_demo_result
    from idskit.workflows.demo.run import run_demo

    return ReportResult(run_demo(expand_path(save), progress), render_demo_result)
