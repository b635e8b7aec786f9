"""Write fixtures for the current storage formats: python -m tests.frozen.freeze

Run it whenever the registry's revision or the bundle's format version increases, and commit the new
directory. A released directory never changes: `test_frozen.py` tests every later idskit against it.
"""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from idskit.detector.bundle import FORMAT_VERSION
from idskit.workflows.demo.synthetic_log import write_synthetic_log
from idskit_registry.database import LATEST_REVISION
from tests.support import run_cli, score_all_rows

FROZEN_DIRECTORY = Path(__file__).resolve().parent
FROZEN_FLOWS_PATH = FROZEN_DIRECTORY / "flows.log"  # every 40th flow of the second synthetic day
SMALL_MODEL_OPTIONS = ("--set", "model.rounds=8")
TRAINING_OPTIONS_BY_MODEL = {
    "office": SMALL_MODEL_OPTIONS,
    "portable": (*SMALL_MODEL_OPTIONS, "--task", "binary", "--features", "common"),
}


def write_frozen_artifacts(output_directory):
    write_synthetic_log(Path("day1.log"), 0)
    for name, options in TRAINING_OPTIONS_BY_MODEL.items():
        run_cli("train", "day1.log", "--name", name, *options).assert_success()
        scores = score_all_rows(FROZEN_FLOWS_PATH, name, Path()).select("row", "verdict", "score")
        scores.write_csv(output_directory / f"{name}.csv")
    run_cli("models", "alias", "office", "production").assert_success()
    run_cli("models", "tag", "office", "frozen").assert_success()
    run_cli("models", "note", "office", "Trained on the first synthetic day.").assert_success()
    run_cli("models", "export", "office", output_directory / "office.idskit").assert_success()
    shutil.copy("registry.sqlite3", output_directory)


if __name__ == "__main__":
    output_directory = FROZEN_DIRECTORY / f"registry-{LATEST_REVISION}-bundle-{FORMAT_VERSION}"
    output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        os.environ["IDSKIT_HOME"] = temporary_directory
        write_frozen_artifacts(output_directory)
