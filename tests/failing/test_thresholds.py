"""The default threshold over several seeds."""

from pathlib import Path

from tests.support import run_cli

GROUP_FILE = Path(__file__).parent / "inputs" / "files" / "threshold_group.csv"


def train_seeds(*arguments):
    runs = run_cli("train", *arguments, "--name", "m", "--seeds", 10, "--json").parse_json()["runs"]
    assert len(runs) == 10
    return [run["metrics"] for run in runs]


def test_large_group_of_identical_rows_does_not_decide_the_threshold():
    for metrics in train_seeds(GROUP_FILE, "--label", "label", "--benign", "benign"):
        assert (metrics["detection_rate"] > 0.95, metrics["false_alarm_rate"]) == (True, 0)


def test_site_recipe_stays_under_one_percent_false_alarms(real_data_directory):
    training_log, test_log = (
        next(real_data_directory.glob(f"zeek-labelled/strato-{day}*")) for day in ("008", "010")
    )
    for metrics in train_seeds(training_log, "--test", test_log, "--recipe", "site"):
        assert metrics["false_alarm_rate"] < 0.01
        assert metrics["detection_rate"] > 0.99
