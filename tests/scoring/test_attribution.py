import numpy as np
import polars as pl
import pytest

from tests.support import run_cli, score_all_rows, write_input_file

RECIPES = {
    "trees": ("--recipe", "default"),
    "network": ("--recipe", "sae-am", "--set", "model.epochs=25"),
}


@pytest.mark.parametrize("model_type", ["trees", pytest.param("network", marks=pytest.mark.slow)])
def test_only_informative_feature_ranks_first(model_type, tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"noise{n}": rng.normal(500 * n, 10 + 40 * n, 3000).round(1) for n in range(9)}
    is_attack = np.arange(3000) % 4 == 0
    informative = np.where(is_attack, rng.normal(9000, 300, 3000), rng.normal(2000, 300, 3000))
    table = pl.DataFrame(columns).insert_column(4, pl.Series("informative", informative.round()))
    path = write_input_file(tmp_path, table.with_columns(label=is_attack.astype(int)).write_csv())
    run_cli("train", path, "--name", "m", "--label", "label", *RECIPES[model_type]).assert_success()

    attributions = run_cli("explain", path, "--model", "m", "--row", 401, "--json").parse_json()[
        "why"
    ]
    assert (attributions[0]["feature"], attributions[0]["value"]) == (
        "informative",
        table["informative"][400],
    )
    assert attributions[0]["share"] > 0.5
    assert attributions[0]["usual_range"] == pytest.approx([2000 - 493, 2000 + 493], abs=50)
    top_incident = run_cli("score", path, "--model", "m", "--json").parse_json()["incidents"][0]
    assert top_incident["why"][0]["feature"] == "informative"
    assert (
        next(iter(run_cli("models", "show", "m", "--json").parse_json()["importance"]))
        == "informative"
    )


def test_explain_matches_score_report_for_same_row(synthetic_logs, office_bundle, tmp_path):
    incident = run_cli("score", synthetic_logs[1], "--model", office_bundle, "--json").parse_json()[
        "incidents"
    ][-1]
    example = incident["example"]
    command = ("explain", synthetic_logs[1], "--model", office_bundle, "--row", example["row"])
    explanation = run_cli(*command, "--json").parse_json()
    assert explanation.items() >= example.items()
    assert explanation["why"][: len(incident["why"])] == incident["why"] != []
    assert example["community_id"] in run_cli(*command).get_unwrapped_stdout()

    benign_row = score_all_rows(synthetic_logs[1], office_bundle, tmp_path).filter(
        verdict="benign"
    )["row"][-1]
    assert "Verdict benign" in run_cli(*command[:-1], benign_row).get_unwrapped_stdout()


def test_explain_rejects_skipped_or_missing_row_with_cause(synthetic_logs, office_bundle, tmp_path):
    path = write_input_file(
        tmp_path, "\n".join([*synthetic_logs[1].read_text().splitlines()[:6], "truncated\n"])
    )
    run_cli("explain", path, "--model", office_bundle, "--row", 4).assert_failure(
        "skipped", "fewer than"
    )
    run_cli("explain", path, "--model", office_bundle, "--row", 5).assert_failure(
        "no row 5", "1 to 4"
    )
