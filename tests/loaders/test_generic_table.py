"""The fallback loader for tables of unknown format."""

import polars as pl
import pytest

from tests.support import run_cli, write_input_file

ROW_INDICES = range(600)
TABLE = pl.DataFrame(
    {
        "": list(ROW_INDICES),
        "when": [f"2024-01-01 10:{index // 60:02}:{index % 60:02}" for index in ROW_INDICES],
        "client": [f"10.0.{index % 3}.{index % 200}" for index in ROW_INDICES],
        "Source Port": [40_000 + index * 7 % 1000 for index in ROW_INDICES],
        "size [kB]": [index * 13 % 101 + 500.5 * (index % 3 == 0) for index in ROW_INDICES],
        "app": [("web", "mail")[index % 2] for index in ROW_INDICES],
        "attack_type": [("flood", "none", "none")[index % 3] for index in ROW_INDICES],
        "status": [("bad", "fine", "fine")[index % 3] for index in ROW_INDICES],
    }
)
LABEL_OPTIONS = ("--label", "status", "--benign", "fine")


@pytest.fixture
def training_record(tmp_path):
    path = write_input_file(tmp_path, TABLE.write_csv())
    return run_cli("train", path, "--name", "any", *LABEL_OPTIONS, "--json").parse_json()


def test_identifier_and_label_columns_are_excluded_from_features(training_record):
    assert training_record["columns"] == ["size [kB]", "app"]
    assert training_record["metrics"]["accuracy"] == 1


def test_model_scores_table_with_matching_schema_without_options(training_record, tmp_path):
    path = write_input_file(tmp_path, TABLE.select("app", "size [kB]").write_csv(separator=";"))
    assert run_cli("score", path, "--model", "any", "--json").parse_json()["alerts"] == 200
    path = write_input_file(tmp_path, TABLE.write_csv())
    score_report = run_cli("score", path, "--model", "any", "--json").parse_json()
    assert score_report["metrics"]["accuracy"] == 1


def test_training_requires_valid_label_and_benign_options(tmp_path):
    path = write_input_file(tmp_path, TABLE.write_csv())
    run_cli("train", path, "--name", "any").assert_failure("--label COLUMN")
    run_cli("train", path, "--name", "any", "--label", "nothing").assert_failure("nothing")
    run_cli("train", path, "--name", "any", "--label", "status").assert_failure(
        "no row is benign", "--benign"
    )


def test_benign_option_overrides_default_meaning_of_numeric_label(tmp_path):
    table = TABLE.with_columns(status=(pl.col("status") == "fine").cast(pl.Float64))
    path = write_input_file(tmp_path, table.write_csv())
    result = run_cli("inspect", path, "--label", "status", "--benign", "1", "--json")
    (file_report,) = result.parse_json()["files"]
    assert file_report["labels"] == {"benign": 400, "attack": 200}


@pytest.mark.parametrize(("benign", "attack"), [("-", "+"), ("", "flood"), ("12", "0")])
def test_benign_option_accepts_any_label_value(tmp_path, benign, attack):
    table = TABLE.with_columns(pl.col("status").replace({"fine": benign, "bad": attack}))
    options = ["--label", "status", "--benign", benign, "--json"]
    path = write_input_file(tmp_path, table.write_csv())
    (file_report,) = run_cli("inspect", path, *options).parse_json()["files"]
    assert file_report["labels"] == {"benign": 400, attack: 200}


def test_numeric_classes_require_benign_option(tmp_path):
    path = write_input_file(tmp_path, TABLE.with_columns(status=pl.col("") % 3).write_csv())
    run_cli("train", path, "--name", "any", "--label", "status").assert_failure(
        "are numbers", "--benign"
    )


def test_generic_loader_outscores_format_that_matches_few_columns(tmp_path):
    unknown_columns = {f"custom {index}": pl.col("") % (index + 2) for index in range(20)}
    cicflowmeter_names = (
        "flow_duration",
        "down_up_ratio",
        *(
            f"{phase}.{statistic}"
            for phase in ("idle", "active")
            for statistic in ("min", "max", "std")
        ),
    )
    path = write_input_file(
        tmp_path,
        TABLE.with_columns(**unknown_columns, **dict.fromkeys(cicflowmeter_names, 1)).write_csv(),
    )
    inspection = run_cli("inspect", path, *LABEL_OPTIONS, "--json").parse_json()
    assert inspection["files"][0]["format"] == "table"


def test_unknown_label_column_is_an_error(synthetic_logs):
    run_cli("inspect", synthetic_logs[0], "--label", "lable").assert_failure("no column lable")
