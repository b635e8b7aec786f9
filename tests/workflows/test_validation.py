import pandas as pd
import pytest

import idskit
from tests import support

RATE_PROBLEM = "must be at least 0 and less than 1, got 5. For 1%, pass 0.01."
TRAINING_CASES = [
    ({"false_alarms": 5}, RATE_PROBLEM),
    ({"seed": -1}, "must be at least 0 and at most 1073741824, got -1."),
    ({"split": "time", "test": "test.log"}, "cannot be 'time' when test data is provided."),
    ({"split": "file", "test": "test.log"}, "cannot be 'file' when test data is provided."),
]


@pytest.mark.parametrize(("arguments", "problem"), TRAINING_CASES)
def test_api_and_cli_reject_the_same_training_arguments(arguments, problem):
    with pytest.raises(idskit.SettingError) as raised:
        idskit.train("missing.log", "m", **arguments)
    assert str(raised.value).startswith(f"{next(iter(arguments))} {problem}")

    options = [f"--{name.replace('_', '-')}={value}" for name, value in arguments.items()]
    for command in ("train", "tune"):
        result = support.run_cli(command, "missing.log", "--name", "m", *options)
        result.assert_failure(f"{options[0].partition('=')[0]}: {problem}", exit_status=2)


@pytest.mark.parametrize("parameter", ["task", "split", "features", "device", "date_order"])
def test_api_rejects_unknown_choice(parameter):
    with pytest.raises(idskit.SettingError, match=f"^{parameter} must be one of .*, got 'x'"):
        idskit.train("missing.log", "m", **{parameter: "x"})


@pytest.mark.parametrize("command", [["score"], ["calibrate"], ["explain", "--row", "1"]])
def test_invalid_rate_is_usage_error_before_model_is_opened(command):
    result = support.run_cli(*command, "missing.log", "--model", "missing", "--false-alarms", 5)
    result.assert_failure(f"--false-alarms: {RATE_PROBLEM}", exit_status=2)


def test_predict_rejects_invalid_rate_for_empty_frame(office_bundle):
    with pytest.raises(idskit.SettingError, match=RATE_PROBLEM):
        idskit.load(office_bundle).predict(pd.DataFrame(), false_alarms=5)


def test_seed_offsets_may_exceed_max_seed(synthetic_logs):
    options = "--seed", 2**30, "--seeds", 2, "--set", "model.rounds=2", "--json"
    runs = support.run_cli("train", synthetic_logs[0], "--name", "m", *options).parse_json()["runs"]
    assert [run["seed"] for run in runs] == [2**30, 2**30 + 1]
