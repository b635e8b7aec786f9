import pytest

from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

FAST_OPTIONS = ["--name", "m", "--set", "model.rounds=10", "--json"]
HEADER, *ROWS = make_netflow_rows(900)


def get_audit_findings(trained):
    return {finding["kind"]: finding["text"] for finding in trained["audit"]}


def test_time_split_tests_on_the_latest_rows_regardless_of_file_order(tmp_path):
    rows = [[*row, str(1_700_000_000_000 + 1000 * index)] for index, row in enumerate(ROWS)]
    for row in rows[720:]:
        row[-2] = row[-2].replace("DoS", "late")
    path = write_input_file(
        tmp_path, format_delimited([[*HEADER, "FLOW_START_MILLISECONDS"], *rows[::-1]])
    )
    metrics = run_cli("train", path, "--split", "time", *FAST_OPTIONS).parse_json()["metrics"]
    assert (metrics["rows"], metrics["per_class"]["late"]["support"]) == (180, 45)
    assert (metrics["unseen_rows"], metrics["unseen_recall"]) == (45, 1)


def test_file_split_tests_on_the_last_file_without_duplicates(tmp_path):
    first = write_input_file(tmp_path, format_delimited([HEADER, *ROWS[:700]]), "a")
    last = write_input_file(tmp_path, format_delimited([HEADER, *ROWS[650:]]), "b")
    trained = run_cli("train", first, last, "--split", "file", *FAST_OPTIONS).parse_json()
    assert trained["rows"]["test"] == 200
    assert "50 test rows duplicate a training row" in trained["notes"][0]
    assert "overlap" not in get_audit_findings(trained)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--split", "time"], "at least two distinct timestamps"),
        (["--split", "file"], "at least two files"),
        (["--hold-out", "DDoS"], "Did you mean DoS?"),
        (["--hold-out", "dos"], "hold out fewer"),
    ],
)
def test_impossible_split_is_rejected(tmp_path, options, expected_message):
    run_cli(
        "train",
        write_input_file(tmp_path, format_delimited([HEADER, *ROWS])),
        *options,
        *FAST_OPTIONS,
    ).assert_failure(expected_message)


def test_held_out_attack_type_is_only_tested_and_counts_as_unseen(real_data_directory):
    path = real_data_directory / "nsl-kdd/KDDTest+.txt.gz"
    baseline = run_cli("train", path, *FAST_OPTIONS).parse_json()["metrics"]
    metrics = run_cli(
        "train", path, "--hold-out", "satan", "--hold-out", "U2R", *FAST_OPTIONS
    ).parse_json()["metrics"]
    assert baseline["unseen_rows"] < 10
    assert metrics["unseen_rows"] == pytest.approx(735 + 67, abs=10)
    assert metrics["per_class"]["U2R"] == {"precision": 0, "recall": 0, "f1": 0, "support": 67}


def test_audit_reports_nothing_for_clean_data(tmp_path):
    rows = [
        [*row[:-2], *(("1", "DoS") if (row[1] == "80") != (row[6] < "2") else ("0", "Benign"))]
        for row in ROWS
    ]
    path = write_input_file(tmp_path, format_delimited([HEADER, *rows]))
    assert "Audit" not in run_cli("train", path, *FAST_OPTIONS[:-1]).get_unwrapped_stdout()


def test_audit_detects_each_injected_problem(tmp_path):
    relabeled_rows = [[*row[:-2], "1", "Theft"] for row in ROWS[1:4]]
    path = write_input_file(tmp_path, format_delimited([HEADER, *ROWS, *relabeled_rows]))
    test = write_input_file(
        tmp_path,
        format_delimited([HEADER, *make_netflow_rows(1000)[801:], relabeled_rows[0]]),
        "test",
    )
    findings = get_audit_findings(
        run_cli("train", path, "--test", test, *FAST_OPTIONS).parse_json()
    )
    assert findings["overlap"].startswith("101 test rows")
    assert findings["conflict"].startswith("3 rows")
    assert "OUT_PKTS" in findings["giveaway"]
    assert "IN_PKTS" not in findings["giveaway"]
    assert "Theft (1)" in findings["small class"]
    assert "OUT_PKTS" in run_cli("models", "show", "m").get_unwrapped_stdout()


def test_multiple_recipes_and_seeds_register_atomically(tmp_path):
    path = write_input_file(tmp_path, format_delimited([HEADER, *ROWS]))
    options = ["--recipe", "default", "--recipe", "lightgbm", "--seeds", "2", "--seed", "5"]
    trained = run_cli("train", path, *options, *FAST_OPTIONS).parse_json()
    runs = [(run["model"], run["recipe"], run["seed"]) for run in trained["runs"]]
    assert runs == [
        ("m@1", "default", 5),
        ("m@2", "default", 6),
        ("m@3", "lightgbm", 5),
        ("m@4", "lightgbm", 6),
    ]
    assert trained["spread"]["default"]["detection_rate"] == [1, 0]
    assert (
        "Metrics across seeds"
        in run_cli("train", path, *options, "--name", "n").get_unwrapped_stdout()
    )

    failing_recipe = write_input_file(
        tmp_path, 'model = {use = "lightgbm", min_gain = 1e9}', "failing.toml"
    )
    run_cli(
        "train", path, "--recipe", "default", "--recipe", failing_recipe, "--name", "failed"
    ).assert_failure()
    assert "failed" not in run_cli("models", "list").get_unwrapped_stdout()
