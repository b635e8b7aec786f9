from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

RECIPE = """
model = {use = "lightgbm", rounds = 1, learning_rate = 0.001}
[search]
"model.rounds" = {low = 5, high = 15}
"model.learning_rate" = {low = 0.1, high = 0.5, log = true}
"model.leaves" = {choices = [7, 15]}
"""


def run_tune(path, directory, trial_count, *options):
    recipe = write_input_file(directory, RECIPE, "weak.toml")
    return run_cli(
        "tune", path, "--name", "m", "--recipe", recipe, "--trials", trial_count, *options
    )


def test_best_trial_is_registered_and_search_resumes(synthetic_logs, tmp_path, monkeypatch):
    first = run_tune(synthetic_logs[0], tmp_path, 2, "--json").parse_json()
    resumed = run_tune(synthetic_logs[0], tmp_path, 4, "--json").parse_json()
    best, *_, untuned = resumed["trials"]
    assert (first["resumed"], resumed["resumed"], resumed["model"]) == (0, 2, "m@2")
    assert untuned["settings"] == {}
    assert best["macro_f1"] > untuned["macro_f1"]
    assert resumed["settings"]["model"]["rounds"] == best["settings"]["model.rounds"]
    assert (
        "4 resumed from earlier runs"
        in run_tune(synthetic_logs[0], tmp_path, 4).get_unwrapped_stdout()
    )

    monkeypatch.setenv("IDSKIT_HOME", str(tmp_path / "elsewhere"))
    assert (
        run_tune(synthetic_logs[0], tmp_path, 4, "--json").parse_json()["trials"]
        == resumed["trials"]
    )


def test_test_file_does_not_affect_the_search(synthetic_logs, tmp_path, monkeypatch):
    results = []
    for name, text in (
        ("a", synthetic_logs[1].read_text()),
        ("b", synthetic_logs[1].read_text().replace("flood", "scan")),
    ):
        monkeypatch.setenv("IDSKIT_HOME", str(tmp_path / f"home {name}"))
        options = "--test", write_input_file(tmp_path, text, name), "--json"
        results.append(run_tune(synthetic_logs[0], tmp_path, 2, *options).parse_json())
    assert results[0]["trials"] == results[1]["trials"]
    assert results[0]["metrics"] != results[1]["metrics"]


def test_missing_or_invalid_search_space_is_rejected(tmp_path):
    path = write_input_file(tmp_path, format_delimited(make_netflow_rows(100)))
    for search, expected_message in (
        ("", "[search]"),
        ('search."model.leafs".choices = [3]', "model.leaves?"),
    ):
        recipe = write_input_file(tmp_path, f'model.use = "lightgbm"\n{search}', "r.toml")
        run_cli("tune", path, "--name", "m", "--recipe", recipe).assert_failure(expected_message)
