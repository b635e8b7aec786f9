import hashlib

import pytest

from tests.support import (
    format_delimited,
    interrupt_cli,
    make_netflow_rows,
    run_cli,
    run_subprocess,
    score_all_rows,
    write_input_file,
)

ROWS = make_netflow_rows(200)
FAST_OPTIONS = {
    "default": ["--set", "model.rounds=20"],
    "ae-dtnn": ["--set", "model.epochs=4", "--set", "model.pretrain_epochs=2"],
}


def list_registered_refs():
    return [entry["model"] for entry in run_cli("models", "list", "--json").parse_json()["models"]]


def test_nsl_kdd_metrics_are_equal_in_train_score_and_compare(real_data_directory):
    train = real_data_directory / "nsl-kdd/KDDTrain+.txt.gz"
    test = real_data_directory / "nsl-kdd/KDDTest+.txt.gz"
    trained = run_cli(
        "train", train, "--test", test, "--name", "kdd", "--task", "binary", "--json"
    ).parse_json()
    assert trained["model"] == "kdd@1"
    assert 0.77 < trained["metrics"]["accuracy"] < 0.82
    scored = run_cli("score", test, "--model", "kdd", "--json").parse_json()
    assert scored["metrics"] == trained["metrics"]
    (compared,) = run_cli("compare", "kdd", "--on", test, "--json").parse_json()["models"]
    assert compared["metrics"] == trained["metrics"]


@pytest.mark.parametrize("recipe", ["default", pytest.param("ae-dtnn", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [
        "nsl-kdd/KDDTest+.txt.gz",
        "netflow-v2/nf-ton-iot-v2-with-addresses.csv.gz",
        "zeek-labelled/strato-008-mixed.conn.log.labeled.gz",
    ],
)
def test_both_architectures_train_and_score_real_files(real_data_directory, recipe, name):
    path = real_data_directory / name
    run_cli(
        "train", path, "--name", "m", "--recipe", recipe, *FAST_OPTIONS[recipe]
    ).assert_success()
    metrics = run_cli("score", path, "--model", "m", "--json").parse_json()["metrics"]
    assert metrics["roc_auc"] > 0.9


def test_network_training_writes_nothing_to_stderr(tmp_path):
    path = write_input_file(tmp_path, format_delimited(ROWS))
    result = run_subprocess(
        "train", path, "--name", "m", "--recipe", "ae-dtnn", *FAST_OPTIONS["ae-dtnn"], "--json"
    )
    assert (result.parse_json()["device"][:3], result.stderr) == ("cpu", "")
    card = run_cli("models", "show", "m").get_unwrapped_stdout()
    assert all(
        text in card for text in ("Rows per class", "Training stage", "validation", "tensorflow")
    )


def test_version_records_its_seed_settings_and_inputs(synthetic_logs):
    options = ["--seed", "7", "--set", "model.rounds=12"]
    run_cli("train", synthetic_logs[0], "--name", "office", *options).assert_success()
    card = run_cli("models", "show", "office@1", "--json").parse_json()
    assert (card["seed"], card["task"]) == (7, "multiclass")
    assert card["settings"]["model"]["rounds"] == 12
    expected_hash = hashlib.sha256(synthetic_logs[0].read_bytes()).hexdigest()
    assert card["training_files"][0]["sha256"] == expected_hash
    assert {"lightgbm", "polars", "python"} <= card["libraries"].keys()
    assert len(card["history"][0]["validation_loss"]) == 12
    assert not {"ts", "uid", "id.orig_h", "id.orig_p", "label"} & set(card["columns"])


def test_seed_determines_the_model(synthetic_logs, tmp_path):
    for seed in (0, 0, 1):
        run_cli(
            "train", synthetic_logs[0], "--name", "m", "--seed", seed, *FAST_OPTIONS["default"]
        ).assert_success()
    assert list_registered_refs() == ["m@1", "m@2", "m@3"]
    first, same_seed, other_seed = (
        score_all_rows(synthetic_logs[1], f"m@{number}", tmp_path) for number in (1, 2, 3)
    )
    assert first.equals(same_seed)
    assert not first.equals(other_seed)


def test_test_rows_do_not_affect_the_model(tmp_path):
    path = write_input_file(tmp_path, format_delimited(ROWS))
    shifted_text = format_delimited(ROWS).replace(",6,7.5,", ",47,99,")
    shifted = write_input_file(tmp_path, shifted_text, "shifted")
    for test in (path, shifted):
        run_cli("train", path, "--test", test, "--name", "m").assert_success()
    assert score_all_rows(shifted, "m@1", tmp_path).equals(score_all_rows(shifted, "m@2", tmp_path))
    assert "Data leakage" in run_cli("models", "show", "m@1").get_unwrapped_stdout()


def test_with_and_without_select_feature_columns(synthetic_logs):
    options = ["--with", "id.orig_p", "--without", "history,Service"]
    options += [*FAST_OPTIONS["default"], "--json"]
    columns = run_cli("train", synthetic_logs[0], "--name", "m", *options).parse_json()["columns"]
    assert "id.orig_p" in columns
    assert not {"history", "service"} & set(columns)


def test_cicflowmeter_versions_train_together(real_data_directory):
    paths = [
        "cicids2017/wednesday_2k.csv.gz",
        "cse-cic-ids2018/by-class/02-16_DoS_attacks-Hulk_extract5000.csv.gz",
    ]
    paths += ["cicids2017-corrected/Heartbleed_11.csv"]
    trained = run_cli(
        "train",
        *(real_data_directory / path for path in paths),
        "--name",
        "m",
        *FAST_OPTIONS["default"],
        "--json",
    ).parse_json()
    assert [name for name in trained["metrics"]["per_class"] if "Hulk" in name] == ["DoS Hulk"]
    assert "Flow Duration" in trained["columns"]
    assert not {"Protocol", "SYN Flag Count", "Min Packet Length"} & set(trained["columns"])
    assert sum(note.startswith("Excluded columns") for note in trained["notes"]) == 3


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "is empty"),
        ("Dear colleague,\nhere it is.\n", "unrecognized format"),
        (format_delimited(ROWS[:1]), "contains no flows"),
        (format_delimited([row[:-2] for row in ROWS]), "has no labels"),
        (
            format_delimited([ROWS[0], *([*row[:-2], "", "Background"] for row in ROWS[1:])]),
            "has no labels",
        ),
        (format_delimited([row for row in ROWS if row[-1] != "DoS"]), "every row is benign"),
        (format_delimited([row for row in ROWS if row[-1] != "Benign"]), "no row is benign"),
        (format_delimited(ROWS[:3]), "too few distinct rows"),
    ],
)
def test_invalid_file_registers_nothing(tmp_path, content, expected_message):
    run_cli("train", write_input_file(tmp_path, content), "--name", "m").assert_failure(
        expected_message
    )
    assert list_registered_refs() == []


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--recipe", "defualt"], "Did you mean default?"),
        (["--recipe", "missing.toml"], "Cannot open missing.toml"),
        (["--set", "model.ronds=5"], "Did you mean model.rounds?"),
        (["--set", "model.rounds=many"], "Invalid setting model.rounds"),
        (["--set", "rounds=5"], "PART.KEY=VALUE"),
        (["--set", "lof.enabled=false"], "Unknown recipe section 'lof'"),
        (["--set", "split.test=0.95"], "less than 1"),
        (["--set", "model.use=magic"], "Unknown architecture"),
        (["--device", "gpu"], "CPU only"),
        (["--name", "a@b"], "is not a valid model name"),
        (["--test", "missing.csv"], "Cannot open missing.csv"),
        (["--format", "zeak"], "Did you mean zeek?"),
    ],
)
def test_invalid_setting_is_rejected_before_reading_data(tmp_path, options, expected_message):
    run_cli(
        "train", write_input_file(tmp_path, "unreadable"), "--name", "m", *options
    ).assert_failure(expected_message)


def test_steps_before_split_are_marked_as_leakage_and_not_ranked(synthetic_logs, tmp_path):
    recipe = 'steps = [{use = "signed-log"}, {use = "smote"}]\nmodel.use = "lightgbm"'
    options = [
        synthetic_logs[0],
        "--recipe",
        write_input_file(tmp_path, recipe, "mine.toml"),
        "--json",
    ]
    options += FAST_OPTIONS["default"]
    baseline = run_cli("train", *options, "--name", "baseline").parse_json()
    leaky = run_cli("train", *options, "--name", "leaky", "--set", "split.after=smote").parse_json()
    # Only the run with leakage has synthetic rows among its test rows.
    assert baseline["metrics"]["per_class"]["beacon"]["support"] < 30
    assert leaky["metrics"]["per_class"]["beacon"]["support"] > 100
    for command in (
        ["models", "list"],
        ["models", "show", "leaky"],
        ["score", synthetic_logs[1], "--model", "leaky"],
    ):
        assert "Data leakage" in run_cli(*command).get_unwrapped_stdout()
    for extra_options in ([], ["--on", synthetic_logs[1]]):
        compared = run_cli("compare", "leaky", "baseline", *extra_options, "--json").parse_json()
        assert [entry["model"] for entry in compared["models"]] == ["baseline@1"]


def test_interrupted_run_registers_nothing(synthetic_logs, idskit_home):
    assert interrupt_cli("train", "-", "--name", "m", stdin=synthetic_logs[0].read_bytes()) == 130
    assert list_registered_refs() == []


def test_single_row_class_does_not_stop_training(tmp_path):
    rows = [*ROWS, [*ROWS[1][:4], "9", "9", "9", "1", "Theft"]]
    trained = run_cli(
        "train", write_input_file(tmp_path, format_delimited(rows)), "--name", "m", "--json"
    ).parse_json()
    assert sum(trained["rows"].values()) == 201
