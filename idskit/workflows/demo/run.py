"""The demo workflow: analyze a synthetic day, then train on another day and score the first."""

import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.workflows import output_files
from idskit.workflows.demo.synthetic_log import write_synthetic_log
from idskit.workflows.models.loading import load_model
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.scoring import score
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import ScoreReport
from idskit.workflows.training import train
from idskit.workflows.training.request import TrainRequest

LOG_FILE_NAMES = ("synthetic-day1.conn.log", "synthetic-day2.conn.log")


@dataclass(frozen=True)
class DemoResult:
    """The training run on the first log, and the two reports on the second."""

    analyzer_report: ScoreReport  # without a model
    training_run: train.TrainingRun
    score_report: ScoreReport


def run_demo(
    output_directory: Path | None = None, progress: ProgressCallback = ignore_progress
) -> DemoResult:
    """Run the demo and return its results. The two logs are also saved to `output_directory`."""
    if output_directory and not output_directory.is_dir():
        raise SettingError(
            f"{output_directory} is not a directory. Create it first, or pass --save ."
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        progress("Writing two synthetic logs")
        for seed, name in enumerate(LOG_FILE_NAMES):
            write_synthetic_log(log_path := Path(temporary_directory, name), seed)
            if output_directory:
                output_files.write_output_file(
                    output_directory / name, log_path.read_bytes(), input_paths=()
                )
        with chdir(temporary_directory):
            request = ScoreRequest(LOG_FILE_NAMES[1:], command="idskit demo")
            analyzer_report = score.score_inputs(None, request, progress=progress)
            repository = ModelRepository(Path(temporary_directory))
            (training_run,) = train.train_models(
                TrainRequest(LOG_FILE_NAMES[:1], "demo"), repository, progress=progress
            )
            loaded_model = load_model(training_run.model, repository)
            score_report = score.score_inputs(loaded_model, request, progress=progress)
            return DemoResult(analyzer_report, training_run, score_report)
