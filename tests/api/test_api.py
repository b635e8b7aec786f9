import io
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import idskit
from tests import support


@pytest.fixture
def frames(synthetic_logs):
    return [
        pd.read_csv(io.StringIO(log.read_text().partition("#fields\t")[2]), sep="\t", na_values="-")
        for log in synthetic_logs
    ]


def test_import_loads_no_heavy_library():
    script = "import idskit, sys; print({'numpy', 'polars', 'pandas', 'rich'} & set(sys.modules))"
    assert support.run_subprocess(command=[sys.executable, "-c", script]).stdout == "set()\n"


def test_dataframes_and_files_give_equal_results_without_output(frames, synthetic_logs, capfd):
    from_frame = idskit.train(frames[0], "m", settings={"model.rounds": 25}, test=frames[1])
    from_file = idskit.train(
        synthetic_logs[0], "m", settings={"model.rounds": 25}, test=synthetic_logs[1]
    )
    assert (from_frame.model, from_file.model) == ("m@1", "m@2")
    assert from_frame.metrics == from_file.metrics == idskit.score(frames[1], from_frame).metrics
    assert from_frame.confusion.sum(axis=1).to_dict() == from_frame.per_class["support"].to_dict()
    assert from_frame.importance["share"].sum() == pytest.approx(1, abs=0.01)

    weak_model = idskit.train(
        synthetic_logs[0],
        "weak",
        recipe="lightgbm",
        settings={"model.rounds": 1, "model.leaves": 2},
    )
    comparison = idskit.compare([weak_model, "m"], on=frames[1])
    assert comparison.models.index.tolist() == [comparison.best, "weak@1"] == ["m@2", "weak@1"]
    inspection = idskit.inspect([frames[1], synthetic_logs[1]])
    assert inspection.files[["format", "rows"]].values.tolist() == [
        ["zeek", 0],  # the file holds the same flows
        ["zeek", len(frames[1])],
    ]
    assert capfd.readouterr() == ("", "")

    console = Console(file=io.StringIO())
    console.print(weak_model, comparison, inspection, idskit.score(synthetic_logs[1], "m"))
    assert all(word in console.file.getvalue() for word in ("Registered", "Dialect", "Leads"))


def test_score_result_matches_cli_output(synthetic_logs, office_bundle, tmp_path):
    output_path = tmp_path / "alerts.parquet"
    report = support.run_cli(
        "score", synthetic_logs[1], "--model", office_bundle, "--out", output_path, "--json"
    ).parse_json()
    result = idskit.score(synthetic_logs[1], office_bundle, all=True, html=tmp_path / "r.html")
    pd.testing.assert_frame_equal(result.alerts, pd.read_parquet(output_path), check_dtype=False)
    assert len(result.flows) == result.rows_read == result.timeline["flows"].sum()
    assert result.incidents["filter"].tolist() == [
        incident["filter"] for incident in report["incidents"]
    ]
    assert "idskit.score(" in (tmp_path / "r.html").read_text()
    assert result.drift.columns.tolist() == ["column", "kind", "share", "text"]


def test_loaded_detector_predicts_concurrently_after_bundle_is_deleted(
    frames, office_bundle, tmp_path
):
    bundle = support.write_input_file(tmp_path, office_bundle.read_bytes(), "m.idskit")
    detector = idskit.load(bundle)
    bundle.unlink()
    frame = frames[1].set_index("uid").astype({"orig_pkts": object})
    frame.loc[frame.index[7], "orig_pkts"] = "many"
    original_frame = frame.copy()
    with ThreadPoolExecutor(3) as pool:
        batch_predictions = pool.map(
            detector.predict,
            (frame[offset : offset + 1000] for offset in range(0, len(frame), 1000)),
        )
    predictions, flows = pd.concat(batch_predictions), detector.score(frame, all=True).flows
    pd.testing.assert_frame_equal(predictions, flows[["verdict", "score"]].set_axis(frame.index))
    assert predictions["verdict"].iloc[7] == "skipped"
    assert predictions["verdict"].nunique() == 6
    pd.testing.assert_frame_equal(frame, original_frame)


def test_train_result_refers_to_model_in_its_own_registry(synthetic_logs, tmp_path):
    idskit.train(
        synthetic_logs[0], "m", settings={"model.rounds": np.int64(3)}, without="service,history"
    )
    other_registry_model = idskit.train(
        synthetic_logs[0], "m", task="binary", split="time", home=tmp_path / "other"
    )
    assert "attack" in idskit.load(other_registry_model).verdicts
    assert "history" not in idskit.load("m").features
    assert idskit.compare(idskit.load(other_registry_model)).models["task"].tolist() == ["binary"]
    with pytest.raises(idskit.SettingError, match="Two different models have the reference m@1"):
        idskit.compare([other_registry_model, "m"])
    one_day_result = idskit.score(
        synthetic_logs[0].parent, other_registry_model, since=date(2026, 1, 2), until=2_000_000_000
    )
    assert one_day_result.rows_scored == one_day_result.rows_skipped


def test_single_row_predictions_match_batch_predictions(real_data_directory):
    names = "friday_ddos_first9998_benign", "wednesday_2k"
    daily_frames = [
        pd.read_csv(real_data_directory / "cicids2017" / f"{name}.csv.gz", nrows=2000)
        for name in names
    ]
    combined_frame = pd.concat(daily_frames)  # the two files use different header variants
    assert combined_frame.shape[1] > daily_frames[0].shape[1]
    detector = idskit.load(idskit.train(combined_frame, "m", settings={"model.rounds": 10}))
    batch_predictions = detector.predict(combined_frame)
    assert (batch_predictions["verdict"] == "skipped").sum() == 0
    row_predictions = pd.concat(
        detector.predict(daily_frames[0][offset : offset + 1]) for offset in range(100)
    )
    pd.testing.assert_frame_equal(row_predictions, batch_predictions[:100])
    assert detector.predict(daily_frames[0][:0]).shape == (0, 2)


def test_invalid_calls_raise_documented_error_types(frames, synthetic_logs, office_bundle):
    calls_by_error = {
        idskit.MisfitError: [
            lambda: idskit.score(frames[1].drop(columns="history"), office_bundle)
        ],
        idskit.ModelError: [lambda: idskit.load(synthetic_logs[0])],
        idskit.InputError: [
            lambda: idskit.score("absent.log", office_bundle),
            lambda: idskit.score([], office_bundle),
            lambda: idskit.score(frames[1][:0], office_bundle),
            lambda: idskit.score(frames[1].to_numpy(), office_bundle),
        ],
        idskit.SettingError: [
            lambda: idskit.load("absent"),
            lambda: idskit.score(synthetic_logs[1], office_bundle, false_alarms=5),
            lambda: idskit.score(synthetic_logs[1], office_bundle, keep=False).alerts,
            lambda: idskit.train(synthetic_logs[0], "m", task="binray"),
            lambda: idskit.train(synthetic_logs[0], "m", settings={"model.rounds": 0}),
        ],
        TypeError: [lambda: idskit.score(synthetic_logs[1], office_bundle, alow="x")],
    }
    for error_type, calls in calls_by_error.items():
        for call in calls:
            with pytest.raises(error_type):
                call()
