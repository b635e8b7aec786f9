"""The API does what every command does, and its results display in a notebook."""

import inspect
import io
import pickle
import shutil
from html.parser import HTMLParser
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import idskit
from docs import reference
from idskit import api
from idskit.api.display import DisplayedResult
from tests.frozen.freeze import FROZEN_DIRECTORY, FROZEN_FLOWS_PATH
from tests.support import run_cli

FROZEN_REGISTRY = FROZEN_DIRECTORY / "registry-0002-bundle-3" / "registry.sqlite3"
SMALL_MODEL = {"model.rounds": 5}
FUNCTION_NAMES_BY_COMMAND = {
    "models list": "list_models",
    "models show": "show_model",
    "models alias": "set_alias",
    "models tag": "add_tags",
    "models note": "add_note",
    "models export": "export_model",
    "models import": "import_model",
    "models verify": "verify_models",
    "models delete": "delete_model",
    "plugins list": "list_plugins",
    "plugins check": "check_plugins",
    "plugins new": "create_plugin",
}
PARAMETER_NAMES_BY_OPTION = {"--set": "settings", "--with": "with_columns", "--tag": "tags"}
TERMINAL_OPTIONS = {"--json", "--yes", "--fail-on-alert", "--remove"}


@pytest.fixture
def frame():
    text = FROZEN_FLOWS_PATH.read_text().partition("#fields\t")[2]
    flows = pd.read_csv(io.StringIO(text), sep="\t", na_values="-", comment="#")
    return flows.set_axis([f"flow {index // 2}" for index in range(len(flows))])


@pytest.fixture
def home(tmp_path):
    """A registry with the models office and portable, which is not the default registry."""
    (directory := tmp_path / "other").mkdir()
    shutil.copy(FROZEN_REGISTRY, directory)
    return directory


def parse_html(result):
    """Return the tag names and the text of a result's HTML form."""
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(result._repr_html_())
    return tags, " ".join("".join(texts).split())


def test_every_option_of_every_command_has_a_parameter():
    for path, command in reference.walk_commands():
        command_name = path.removeprefix("idskit ")
        function = getattr(idskit, FUNCTION_NAMES_BY_COMMAND.get(command_name, command_name))
        names = set()
        for parameter in inspect.signature(function).parameters.values():
            is_unpacked = parameter.kind is parameter.VAR_KEYWORD
            names |= (
                get_args(parameter.annotation)[0].__optional_keys__
                if is_unpacked
                else {parameter.name}
            )
        options = {parameter.opts[0] for parameter in command.params} - TERMINAL_OPTIONS
        expected_names = {
            PARAMETER_NAMES_BY_OPTION.get(option, option[2:].replace("-", "_"))
            for option in options
            if option.startswith("--")
        }
        assert expected_names - names == set(), path


def test_every_api_name_is_exported_and_every_result_displays():
    members = {name: value for name, value in vars(api).items() if callable(value)}
    assert set(members) == {name for name in idskit.__all__ if not name.endswith("Error")}
    for result_type in filter(inspect.isclass, members.values()):
        assert issubclass(result_type, DisplayedResult)
        assert result_type.__rich__ is not DisplayedResult.__rich__


def test_train_repeats_recipes_seeds_and_folds(frame):
    options = {"task": "binary", "settings": SMALL_MODEL}
    result = idskit.train(frame, "m", recipe=["default", "lightgbm"], seeds=2, folds=2, **options)
    assert result.runs[["recipe", "seed", "fold"]].values.tolist() == [
        [recipe, seed, fold]
        for recipe in ("default", "lightgbm")
        for seed in (0, 1)
        for fold in (1, 2)
    ]
    assert result.model == result.runs.index[-1] == "m@8"
    accuracies = result.runs.query("recipe == 'lightgbm'")["accuracy"]
    assert result.spread.loc["lightgbm", "accuracy"].tolist() == pytest.approx(
        [accuracies.mean(), accuracies.std()]
    )
    assert "m@1" in parse_html(result)[1]


def test_tune_resumes_the_search_of_the_command():
    arguments = FROZEN_FLOWS_PATH, "--name", "m", "--set", "model.rounds=5", "--trials", "2"
    expected = run_cli("tune", *arguments, "--json").parse_json()
    result = idskit.tune(FROZEN_FLOWS_PATH, "m", trials=2, settings=SMALL_MODEL)
    assert (result.model, result.report.resumed_trial_count) == ("m@2", 2)
    assert result.trials["macro_f1"].to_dict() == {
        trial["number"]: trial["macro_f1"] for trial in expected["trials"]
    }
    assert result.settings == expected["trials"][0]["settings"]
    assert idskit.load(result).model == "m@2"


@pytest.mark.parametrize(
    ("function_name", "options"),
    [
        ("train", {"seeds": 0}),
        ("train", {"folds": 1}),
        ("train", {"folds": 101}),
        ("train", {"recipe": []}),
        ("tune", {"trials": 2.5}),
        ("tune", {"task": "anomaly"}),
        ("explain", {"row": 0}),
    ],
)
def test_invalid_argument_is_named(function_name, options):
    with pytest.raises(idskit.SettingError, match=f"^{next(iter(options))} "):
        getattr(idskit, function_name)(FROZEN_FLOWS_PATH, "m", **options)


def test_calibrate_registers_in_the_registry_of_the_model(frame, home, idskit_home):
    result = idskit.calibrate(frame, idskit.load("office", home=home), false_alarms=0.02)
    assert (result.model, result.based_on, idskit_home.exists()) == ("office@2", "office@1", False)
    verdicts = idskit.load(result).predict(frame[frame["label"] == "Benign"])["verdict"]
    assert 0 < (verdicts != "benign").mean() <= 0.02


def test_explain_matches_the_command(frame, home):
    bundle = FROZEN_REGISTRY.with_name("office.idskit")
    arguments = FROZEN_FLOWS_PATH, "--model", bundle, "--row", "7", "--json"
    expected = run_cli("explain", *arguments).parse_json()
    result = idskit.explain(frame, "office", row=np.int64(7), home=home)
    assert (result.verdict, result.score) == (expected["verdict"], pytest.approx(expected["score"]))
    assert result.attributions["share"].to_dict() == pytest.approx(
        {entry["feature"]: entry["share"] for entry in expected["why"]}
    )


def test_probabilities_are_aligned_with_the_index(frame, home):
    detector = idskit.load("office", home=home)
    frame.iloc[3, 4:] = None
    probabilities, predictions = detector.predict_proba(frame), detector.predict(frame)
    assert probabilities.index.equals(frame.index)
    assert tuple(probabilities.columns) == detector.classes
    is_skipped = (predictions["verdict"] == "skipped").to_numpy()
    assert np.flatnonzero(is_skipped).tolist() == [3]
    assert probabilities[is_skipped].isna().all(axis=None)
    np.testing.assert_allclose(probabilities[~is_skipped].sum(axis=1), 1, atol=1e-5)
    is_attack = predictions["verdict"].isin(detector.classes[1:]).to_numpy()
    attack_classes = probabilities[is_attack].drop(columns="benign").idxmax(axis=1)
    assert attack_classes.tolist() == predictions["verdict"][is_attack].tolist() != []
    assert detector.predict_proba(frame[:0]).shape == (0, len(detector.classes))


def test_anomaly_model_has_no_probabilities(frame):
    detector = idskit.load(idskit.train(frame, "m", task="anomaly"))
    with pytest.raises(idskit.SettingError, match="has no classes"):
        detector.predict_proba(frame)


def test_registry_functions(home, tmp_path):
    card = idskit.show_model("office@production", home=home)
    assert (card.model, card.report.tags) == ("office@1", ["frozen"])
    assert idskit.add_tags(card, "reviewed").tags == ["frozen", "reviewed"]
    assert idskit.remove_tags(card, ["frozen"]).tags == ["reviewed"]
    assert len(idskit.add_note(card, "Second").user_notes) == 2
    assert [note.text for note in idskit.remove_note(card, 1).user_notes] == ["Second"]
    assert idskit.set_alias(card, "staging").alias == "office@staging"
    assert idskit.remove_alias("office", "production", home=home).previous == "office@1"
    table = idskit.list_models(tags="reviewed", home=home).models
    assert table[["aliases", "macro_f1"]].to_dict("index") == {
        "office@1": {"aliases": ["staging"], "macro_f1": card.metrics.macro_f1}
    }
    with pytest.raises(idskit.SettingError, match="staging"):
        idskit.delete_model(card)

    assert idskit.export_model(card, tmp_path / "m.onnx").format == "onnx"
    exported = idskit.export_model(card, tmp_path / "m.idskit")
    imported = idskit.import_model(exported.path, name="copy")
    assert (imported.model, imported.sha256) == ("copy@1", card.report.sha256)
    assert pickle.loads(pickle.dumps(imported)) == imported
    assert (idskit.verify_models(home=home).checked, idskit.verify_models(card).ok) == (2, True)
    assert idskit.delete_model(imported).newest is None
    assert idskit.list_models().models.empty


def test_compare_writes_html_but_not_over_its_input(home, tmp_path):
    shutil.copy(FROZEN_FLOWS_PATH, path := tmp_path / "flows.log")
    idskit.compare("office", on=path, html=tmp_path / "a.html", home=home)
    assert "office@1" in (tmp_path / "a.html").read_text()
    with pytest.raises(idskit.SettingError, match="also an input"):
        idskit.compare("office", on=path, html=path, home=home)


def test_html_shows_markup_as_text(frame, home, tmp_path, capfd):
    markup = "</pre><img src=x>[b]"
    shutil.copy(FROZEN_FLOWS_PATH, path := tmp_path / "<img src=x>[b].log")
    frame["service"] = markup
    note = idskit.add_note("office", markup, home=home)
    for result in (
        note,
        idskit.show_model("office", home=home),
        idskit.score(frame, "office", title=markup, home=home),
        idskit.convert(frame, model="office", out=path.with_suffix(".csv"), home=home),
    ):
        tags, text = parse_html(result)
        assert tags <= {"pre", "span"}
        assert "src=x>[b]" in text
    assert capfd.readouterr() == ("", "")
