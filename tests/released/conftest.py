from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.released.scenario import run_commands


class Scenario(NamedTuple):
    directory: Path  # the inputs, the output files, and the registry in home/
    documents: dict[str, list[dict]]  # the --json output of each run, by command name


@pytest.fixture(scope="session")
def scenario(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with pytest.MonkeyPatch.context() as patch, chdir(directory):
        patch.setenv("IDSKIT_HOME", str(directory / "home"))
        return Scenario(directory, run_commands())
