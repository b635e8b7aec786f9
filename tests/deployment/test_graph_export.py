"""An exported graph, run by ONNX Runtime alone, agrees with `idskit score`."""

import csv
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

from idskit.workflows.deployment import graph as graph_module
from tests.frozen.freeze import FROZEN_DIRECTORY, FROZEN_FLOWS_PATH
from tests.support import run_cli, score_all_rows
from tests.test_docs import list_code_blocks

FROZEN_BUNDLE = FROZEN_DIRECTORY / "registry-0002-bundle-3" / "office.idskit"


def export_graph(ref, directory):
    run_cli("models", "export", ref, path := directory / "model.onnx").assert_success()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def read_metadata(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["idskit"])


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_graph(session, rows, key="name"):
    def parse_number(cell):
        return -1e308 if cell == "NaN" else np.nan if cell in ("", "-") else float(cell)

    inputs = {
        column["name"]: np.array([row[column[key]] for row in rows], object)
        if column["type"] == "string"
        else np.array([parse_number(row[column[key]]) for row in rows])
        for column in read_metadata(session)["inputs"]
    }
    return session.run(["score", "verdict"], inputs)


def assert_same_results(results, expected):
    assert results[1].tolist() == expected["verdict"].to_list()
    np.testing.assert_allclose(results[0], expected["score"].to_numpy(), rtol=0, atol=1e-6)


def assert_converted_inputs_agree(path, ref, directory):
    inputs_path = directory / "inputs.csv"
    run_cli("convert", path, "--model", ref, "--out", inputs_path).assert_success()
    rows, expected = read_csv_rows(inputs_path), score_all_rows(path, ref, directory)
    is_written = pl.col("row").is_in([int(row["#row"]) for row in rows])
    assert set(expected.filter(~is_written)["verdict"]) <= {"skipped"}
    assert_same_results(run_graph(export_graph(ref, directory), rows), expected.filter(is_written))


def write_table(path, row_count, seed, has_irregular_cells):
    """Write a table in which every column affects the label, and return its rows."""
    rng = np.random.default_rng(seed)
    choices_by_column = {
        "service": ["http", "Café", "a.b*", "ssh", "", "ΟΔΟΣ"],
        "mode": ["0", "1", "2.5", "100", "auto", "-0.03"],
        "score": ["1", "5", "20", "300", "-4", "0.5"],
        "size": ["10", "200", "3000", "70", "5", "0"],
        "rate": ["0.1", "0.2", "7", "9", "4000", "1e20"],
    }
    irregular_cells = {
        "service": ["HTTP", " 'ssh' ", "b'ssh'", "\uff33sh", "CAFE\u0301", "axb", "-", "NA", "na"],
        "mode": ["0.0", "0x64", "1e2", "1.0E+02", "TRUE", "false", "2,50", "-3e-2", "10", ""],
    }
    rows = []
    for _ in range(row_count):
        indices = rng.integers(6, size=5)
        row = {
            name: str(rng.choice(irregular_cells.get(name, ["", "NaN", "inf", "-inf", "1e47"])))
            if has_irregular_cells and rng.random() < 0.3
            else choices[index]
            for (name, choices), index in zip(choices_by_column.items(), indices, strict=True)
        }
        rows.append(row | {"label": ["benign", "benign", "scan", "flood"][indices.sum() // 7]})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return rows


@pytest.mark.parametrize("task", ["multiclass", "anomaly"])
def test_raw_cells_give_the_results_of_score(task, tmp_path):
    write_table(tmp_path / "train.csv", 1500, 0, has_irregular_cells=False)
    rows = write_table(tmp_path / "test.csv", 600, 1, has_irregular_cells=True)
    (tmp_path / "recipe.toml").write_text(
        'summary = "Test."\n[[steps]]\nuse = "clean"\n[[steps]]\nuse = "signed-log"\n'
        '[[steps]]\nuse = "one-hot"\n[model]\nuse = "lightgbm"\nrounds = 20\n'
        '[novelty]\nuse = "centres"\n'
    )
    options = "--recipe", tmp_path / "recipe.toml", "--task", task, "--with", "score"
    options += "--label", "label"
    run_cli("train", tmp_path / "train.csv", "--name", "m", *options).assert_success()
    expected, session = (
        score_all_rows(tmp_path / "test.csv", "m", tmp_path),
        export_graph("m", tmp_path),
    )
    assert {"benign", "skipped"} < set(expected["verdict"])
    assert [value.name for value in session.get_inputs()] == [
        *("service", "mode", "input_score", "size", "rate")
    ]
    assert_same_results(run_graph(session, rows, "column"), expected)
    assert_same_results(run_graph(session, rows[:1], "column"), expected[:1])
    assert_same_results(run_graph(session, [], "column"), expected[:0])
    assert_converted_inputs_agree(tmp_path / "test.csv", "m", tmp_path)


@pytest.mark.parametrize(
    "directory", sorted(FROZEN_DIRECTORY.glob("registry-*")), ids=lambda path: path.name
)
def test_stored_models_export(directory, idskit_home, tmp_path):
    idskit_home.mkdir()
    shutil.copy(directory / "registry.sqlite3", idskit_home)
    for name in ("office", "portable"):
        assert_converted_inputs_agree(FROZEN_FLOWS_PATH, name, tmp_path)


def test_common_model_takes_paired_records_and_skips_null_fields(idskit_home, tmp_path):
    idskit_home.mkdir()
    shutil.copy(FROZEN_BUNDLE.with_name("registry.sqlite3"), idskit_home)
    (path := tmp_path / "flows.log").write_text(
        "ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
        "2026-01-02 14:30:00,5,10.0.0.1,10.0.0.2,50000,443,TCP,.AP.SF,9,900,0,0\n"
        "2026-01-02 14:30:00,5,10.0.0.2,10.0.0.1,443,50000,TCP,.AP.SF,8,700,0,0\n"
    )
    assert_converted_inputs_agree(path, "portable", tmp_path)
    rows, session = read_csv_rows(tmp_path / "inputs.csv"), export_graph("portable", tmp_path)
    assert [float(row["dst_ip_bytes"]) for row in rows] == [700, 700]
    assert "paired" in read_metadata(session)["notes"][0]
    assert run_graph(session, [rows[0] | {"duration": ""}])[1].tolist() == ["skipped"]


def test_metadata_describes_the_model(tmp_path):
    metadata = read_metadata(session := export_graph(FROZEN_BUNDLE, tmp_path))
    card = run_cli("models", "show", FROZEN_BUNDLE, "--json").parse_json()
    assert (metadata["threshold"], metadata["model_sha256"]) == (card["threshold"], card["sha256"])
    assert metadata["verdicts"] == [*metadata["classes"], "unknown", "skipped"]
    assert session.get_outputs()[2].shape == ["n", len(metadata["classes"])]
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_documented_snippet_agrees_with_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("models", "export", FROZEN_BUNDLE, "office.onnx").assert_success()
    run_cli("convert", FROZEN_FLOWS_PATH, "--model", FROZEN_BUNDLE, "--out", "inputs.csv")
    (snippet,) = list_code_blocks("deployment.md", "python")
    exec(snippet, variables := {})
    assert_same_results(
        (variables["scores"], variables["verdicts"]),
        pl.read_csv(FROZEN_BUNDLE.with_suffix(".csv")),
    )


def test_window_features_are_refused(tmp_path):
    options = "--recipe", "site", "--set", "model.rounds=5"
    run_cli("train", FROZEN_FLOWS_PATH, "--name", "m", *options).assert_success()
    run_cli("models", "export", "m", tmp_path / "m.onnx").assert_failure("per-host window features")
    assert not (tmp_path / "m.onnx").exists()
    options += "--set", "features.context=false"  # as the message suggests
    run_cli("train", FROZEN_FLOWS_PATH, "--name", "m", *options).assert_success()
    run_cli("models", "export", "m", tmp_path / "m.onnx").assert_success()


def test_graph_that_differs_from_the_model_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_module, "_scale_anomaly_scores", lambda _, scores, __: scores)
    run_cli("models", "export", FROZEN_BUNDLE, tmp_path / "m.onnx").assert_failure("scores differ")
    assert not (tmp_path / "m.onnx").exists()


def test_export_replaces_only_an_earlier_export(tmp_path):
    path = tmp_path / "m.ONNX"
    shutil.copy(FROZEN_BUNDLE, path)  # as earlier releases wrote it
    run_cli("models", "export", path, path).assert_failure("is also an input")
    first, second = (
        run_cli("models", "export", FROZEN_BUNDLE, path, "--json").parse_json() for _ in range(2)
    )
    assert (first["format"], first) == ("onnx", second)
    run_cli("models", "import", path).assert_failure("is an exported ONNX graph")

    other_model = onnx.load(path, format="protobuf")
    other_model.producer_name = "pytorch"
    for content in (other_model.SerializeToString(), b"notes"):
        path.write_bytes(content)
        run_cli("models", "export", FROZEN_BUNDLE, path).assert_failure("is not replaced")
        assert path.read_bytes() == content


@pytest.mark.parametrize("options", [(), ("--to", "common", "--model", FROZEN_BUNDLE)])
def test_convert_takes_either_a_format_or_a_model(options, tmp_path):
    result = run_cli("convert", FROZEN_FLOWS_PATH, "--out", tmp_path / "a.csv", *options)
    result.assert_failure("--model" if options else "--to", exit_status=2)
