"""The experiment command and cross-validation."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import idskit
from idskit.workflows.experiment import experiment as workflow
from idskit.workflows.experiment.plan import load_plan
from tests.support import run_cli, write_input_file

PROJECT_ROOT = Path(__file__).parents[2]
HOSTILE_CLASS = "=1+1 <b>$\\x$ & [a](http://example.test)"
PLAN = """
seeds = 2
settings = { model.rounds = 4 }
[[models]]
recipe = "lightgbm"
claims = { accuracy = 0.5 }
ablations = { "no size" = { features.drop = ["Size"] } }
"""


@pytest.fixture(scope="module")
def flow_file(tmp_path_factory):
    """Flows whose `size` separates the classes, and whose `noise` repeats."""
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    flows = pl.DataFrame(
        {
            "size": rng.normal(size=900) + 6 * y,
            "noise": rng.integers(0, 9, 900),
            "gap": rng.normal(size=900).round(1) + y,
            "label": np.array(["benign", "scan", HOSTILE_CLASS])[y],
        }
    )
    flows.write_csv(path := tmp_path_factory.mktemp("flows") / "flows.csv")
    return path


@pytest.fixture
def skip_figures(monkeypatch):
    monkeypatch.setattr("idskit.report.experiment.draw_group_figures", lambda *_: ())


def run_experiment(plan, flow_file, directory, *options):
    plan_path = write_input_file(directory, plan, "plan.toml")
    arguments = [plan_path, flow_file, "--label", "label", "--out", directory / "out"]
    return run_cli("experiment", *arguments, *options)


def read_tables(directory):
    paths = (directory / "out" / "tables").iterdir()
    return {path.name: path.read_text() for path in paths if ".costs." not in path.name}


def test_tables_match_train_and_figures_are_written(flow_file, tmp_path):
    sweep = '[[models]]\nname = "s"\nrecipe = "lightgbm"\nsweep = { model.leaves = [2, 31] }'
    report = run_experiment(PLAN + sweep, flow_file, tmp_path, "--json").parse_json()
    assert (report["trained"], report["reused"]) == (6, 0)  # 31 leaves is the first model again
    options = ["--label", "label", "--recipe", "lightgbm", "--set", "model.rounds=4", "--seeds", 2]
    training = run_cli("train", flow_file, "--name", "m", *options, "--json").parse_json()
    table = pl.read_csv(tmp_path / "out" / "tables" / "results.csv")
    accuracy = training["spread"]["lightgbm"]["accuracy"][0]
    assert table.select("accuracy", "gap_accuracy").row(0) == pytest.approx(
        (accuracy, accuracy - 0.5)
    )
    assert table["accuracy"][1] < accuracy - 0.2

    ablation, *_ = report["groups"][0]["comparisons"]
    assert ablation["method"] == "corrected resampled t-test"  # the ablation kept the split
    for kind in ("roc", "precision-recall", "confusion", "loss", "sweep"):
        stem = tmp_path / "out" / "figures" / f"results.data.multiclass.{kind}"
        assert Path(f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"{stem}.pdf").read_bytes().startswith(b"%PDF")

    tables = read_tables(tmp_path)
    assert "'=1+1" in tables["results.classes.csv"]
    assert r"\<b\>\$\\x\$ \& \[a\](http\://" in tables["results.classes.md"]
    assert r"\textless{}b\textgreater{}\$\textbackslash{}x\$ \&" in tables["results.classes.tex"]


@pytest.mark.usefixtures("skip_figures")
def test_interrupted_experiment_resumes_to_the_same_tables(
    flow_file, tmp_path_factory, monkeypatch
):
    whole, resumed = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("resumed")
    assert "4 trained" in run_experiment(PLAN, flow_file, whole).get_unwrapped_stdout()
    execute_run = workflow.execute_run

    def interrupt_third_run(*arguments):
        if len(list(resumed.glob("out/runs/*.idskit"))) == 2:
            raise KeyboardInterrupt
        return execute_run(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(workflow, "execute_run", interrupt_third_run)
        assert run_experiment(PLAN, flow_file, resumed).exit_status == 130
    next(resumed.glob("out/runs/*.idskit")).write_bytes(b"corrupt")
    result = idskit.experiment(resumed / "plan.toml", flow_file, resumed / "out", label="label")
    assert (result.report.trained, result.report.reused) == (3, 1)
    assert read_tables(resumed) == read_tables(whole)
    assert result.tables["results"]["model"].tolist() == ["lightgbm", "no size"]


@pytest.mark.usefixtures("skip_figures")
def test_failed_run_does_not_stop_the_others(flow_file, tmp_path):
    plan = '[[models]]\nname = "bad"\nsettings = { features.drop = ["sise"] }\n[[models]]'
    result = run_experiment(plan, flow_file, tmp_path)
    assert result.exit_status == 1
    assert re.search("bad, data, seed 0: .*sise.*1 trained", " ".join(result.stdout.split()))


@pytest.mark.usefixtures("skip_figures")
def test_validation_rows_and_test_files_are_selected_by_the_plan(flow_file, tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    flows = pl.read_csv(flow_file)
    flows.head(600).write_csv(data_directory / "Train.csv")
    flows.tail(300).write_csv(data_directory / "test.csv")
    plan = 'recipes = ["lightgbm", "xgboost"]\nsettings = { model.rounds = 4 }\n'
    plan += '[[data]]\nname = "a"\nfiles = "*.csv"\ntest = "TEST.*"\n'
    plan += '[[data]]\nname = "absent"\nfiles = "*.log"'
    for evaluate, row_count in (("test", 300), ("validation", 60)):
        text = f'evaluate = "{evaluate}"\n{plan}'
        report = run_experiment(text, data_directory, tmp_path, "--json").parse_json()
        runs = pl.read_csv(tmp_path / "out" / "tables" / "results.runs.csv")
        assert runs["test_rows"].to_list() == [row_count] * 2
        assert "absent (*.log)" in report["notes"][0]
        assert report["groups"][0]["comparisons"][0]["is_significant"] is None  # one seed


@pytest.mark.parametrize(
    ("plan", "phrase"),
    [
        ("", "lists no model"),
        ("seeds = ", "not valid TOML"),
        ("recipes = [\u201cdefault\u201d]", "left double quotation mark"),
        ("seeds\xa0= 2", "no-break space"),
        ("recipes = [default]", "double quotes"),
        ("false_alarms = 0,01", "as 0.01"),
        ('recipes = "C:\\Users\\a.toml"', "single quotes"),
        ("seeds = 2".encode("utf-16"), "Save it as UTF-8"),
        ('recipes = "LightGBM"', "Did you mean lightgbm?"),
        ('[[models]]\n[[models]]\nrecipie = "x"', "Did you mean models[2].recipe?"),
        ('[data]\nname = "a"\nwiht = "x"', "Did you mean data[1].with?"),
        ('[data]\nname = "a"\nfiles = "data\\train.csv"', "backslash as an escape"),
        ("seeds = 0", "plan.toml: Invalid setting seeds: "),
        ("[models]\nclaims = { accuracy = 97.1 }", "must be a fraction"),
        ('[[models]]\ntable = "A"\n[[models]]\ntable = "a"', "only in letter case"),
        ('recipes = "default"\n[data]\nname = 2017\nfiles = "monday"', "DIRECTORY/**"),
        ('recipe = "default"', "recipes"),
        ('recipes = ["default", "default"]', "two models named"),
        ("[[models]]\nsettings = { model.round = 1 }", "model.rounds"),
        ('[[models]]\ndata = "other"', "other"),
        ('[[models]]\ntable = "../x"', "table"),
        ('recipes = "default"\n[[data]]\nname = "a"\nfiles = "*.log"', "No file matches"),
        (
            "[[models]]\n[models.sweep]\n" + "".join(f"a.b{n} = [1, 2]\n" for n in range(60)),
            "over 10,000 runs",
        ),
    ],
)
def test_invalid_plan_is_refused_before_any_run(flow_file, tmp_path, plan, phrase):
    run_experiment(plan, flow_file, tmp_path).assert_failure(phrase)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("skip_figures")
def test_edited_label_rules_are_trained_again(synthetic_logs, tmp_path):
    plan = 'recipes = "lightgbm"\nsettings = { model.rounds = 2 }\n'
    plan += '[[data]]\nname = "a"\nlabel_rules = "x.rules"'
    command = ("experiment", write_input_file(tmp_path, plan, "plan.toml"), synthetic_logs[0])
    for name in ("web", "https"):
        write_input_file(tmp_path, f"port 443 as {name}\nremaining as benign", "x.rules")
        assert run_cli(*command, "--out", tmp_path / "out", "--json").parse_json()["trained"] == 1
        assert name in read_tables(tmp_path)["results.classes.csv"]


def test_documented_and_shipped_plans_are_valid(tmp_path):
    page = (PROJECT_ROOT / "docs" / "experiments.md").read_text()
    example = write_input_file(tmp_path, re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(load_plan(example)[1]) == 7
    for path in (PROJECT_ROOT / "plans").glob("*.toml"):
        assert load_plan(path)[1]


def test_folds_test_every_row_once_and_fit_steps_inside_each_fold(flow_file, tmp_path):
    recipe = '[[steps]]\nuse = "smote"\n[model]\nuse = "lightgbm"\nrounds = 3'
    options = ["--label", "label", "--name", "m", "--folds", 3, "--recipe"]
    options.append(write_input_file(tmp_path, recipe, "recipe.toml"))
    report = run_cli("train", flow_file, *options, "--json").parse_json()
    assert len({run["test_fingerprint"] for run in report["runs"]}) == 3
    for run in report["runs"]:
        assert [item["support"] for item in run["metrics"]["per_class"].values()] == [100] * 3
        assert sum(run["steps"][0]["before"].values()) == run["rows"]["train"] == 540
    assert report["spread"]["recipe"]["accuracy"][0] > 0.9
    again = run_cli(*report["command"][1:], "--json").parse_json()
    assert again["metrics"] == report["metrics"]

    run_cli("train", flow_file, *options, "--test", flow_file).assert_failure(
        "--folds", exit_status=2
    )
    run_cli("train", flow_file, *options, "--set", "split.after=smote").assert_failure("no folds")
    run_cli("train", flow_file, *options, "--split", "file").assert_failure("there are 1")
