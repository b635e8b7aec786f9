"""The built-ins pass the conformance checks, and each check detects a defective component."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from idskit.contracts.catalog import get_catalog
from idskit.sdk import Sample
from idskit.sdk.checks import assert_conforms, check
from idskit.sdk.graphs import GraphBuilder
from idskit.sdk.loaders import ROW, Batch, Label, LineLoader, Number, TableLoader
from idskit.sdk.models import Architecture, FittedModel, Novelty
from idskit.sdk.networks import Network
from idskit.sdk.steps import Cleaner, Export, Fill, FittedTransform, Sampler, Transform
from tests.support import write_input_file

COUNTER = itertools.count(1)  # global state, which makes a component nondeterministic


@pytest.mark.parametrize("kind", ["loader", "step", "architecture", "recipe", "analyzer"])
def test_builtins_conform(kind):
    """Networks are excluded because they take a minute. .ci/wheel checks them."""
    from idskit.sdk.checks.components import check_plugin_entry

    for entry in get_catalog().list_entries(kind):
        if kind != "architecture" or not issubclass(entry.load_class(), Network):
            outcomes = check_plugin_entry(entry)
            assert {outcome.status for outcome in outcomes} == {"passed"}, (entry.name, outcomes)


class MeterLoader(TableLoader):
    title = "a meter log"
    columns = (Number("sent"), Number("received"), Label("verdict"))
    signature = ("sent", "received")
    labels = ("verdict",)
    common = {"duration": "sent"}  # noqa: RUF012


def build_loader(**members):
    return type("Broken", (MeterLoader,), members)()


def build_modifying_loader(modify_batch):
    """Return a loader that applies `modify_batch` to each batch."""

    def refine(self, table, glimpse):
        return replace(table, read=lambda names: map(modify_batch, table.read(names)))

    return build_loader(refine=refine)


def build_column_overriding_loader(**columns):
    return build_modifying_loader(
        lambda batch: replace(batch, frame=batch.frame.with_columns(**columns))
    )


class StatefulLoader(MeterLoader):
    def refine(self, table, glimpse):
        self.file_count = getattr(self, "file_count", 0) + 1
        return (
            table
            if self.file_count < 2
            else build_column_overriding_loader(sent=0.0).refine(table, glimpse)
        )


class TruncationIntolerantLoader(MeterLoader):
    def open(self, source, options):
        assert source.head.endswith(b"\n")
        return super().open(source, options)


def claim_any_file(self, source, options):
    return 50


def claim_and_consume_source(self, source, options):
    return MeterLoader.claim(self, source, options) + 0 * len(source.read(1))


class MisspelledKeyLoader(LineLoader):
    title, signature = "a log", ("message",)

    def parse(self, line):
        return {"message": line}["mesage"]


def build_sampler(resample):
    return type("Broken", (Sampler,), {"sample": lambda self, rows, seed: resample(rows)})()


def build_cleaner(compute_fill):
    return type("Broken", (Cleaner,), {"fill": lambda self, x: Fill(compute_fill(x), 0, 0, 0)})()


def fill_with_zeros(array):
    array[:] = 0
    return 0


def build_operator_export(rows, operator, *constants, native):
    graph = GraphBuilder(width := len(rows.features))
    return Export(graph.finish(graph.op(operator, graph.input, *constants), width), native)


def build_shift_export(rows, offset=0, native_offset=None):
    shift = np.float32([offset] + [0] * (len(rows.features) - 1))
    native_shift = shift if native_offset is None else native_offset
    return build_operator_export(rows, "Add", shift, native=lambda x: x + native_shift)


def build_cumulative_sum(rows):
    graph, features = GraphBuilder(len(rows.features)), rows.features[:1]
    total = graph.op("CumSum", graph.select(graph.input, [0]), np.array(0))
    export = Export(graph.finish(total, 1), lambda x: np.cumsum(x[:, :1], axis=0))
    return FittedTransform(export, features)


def build_transform(build_export, get_features=lambda rows: rows.features):
    def fit(self, rows, seed):
        result = build_export(rows)
        return FittedTransform(result, get_features(rows)) if isinstance(result, Export) else result

    return type("Broken", (Transform,), {"fit": fit})()


class NearestCentroid(Architecture):
    """A nearest-centroid classifier with an optional injected `defect`."""

    defect: str = ""

    def fit(self, job):
        x, y, class_count = job.train.x, job.train.y, len(job.train.classes)
        kernel = np.float32(
            [
                x[y == class_index].mean(axis=0) - x.mean(axis=0)
                for class_index in range(class_count)
            ]
        ).T
        kernel *= {"reversed": -1, "unseeded": next(COUNTER)}.get(self.defect, 1)
        if self.defect == "one column" and class_count == 2:
            kernel = kernel[:, :1]
        if self.defect == "mutating":
            fill_with_zeros(job.validation.y)
        graph = GraphBuilder(x.shape[1])
        logits = graph.op("MatMul", graph.input, kernel)
        if self.defect == "across rows":
            logits = graph.op("Sub", logits, graph.op("ReduceMean", logits, np.array([0])))
        output = logits if self.defect == "logits" else graph.op("Softmax", logits)

        def predict_probabilities(x):
            logits = x @ kernel * (2 if self.defect == "wrong graph" else 1)
            exponentials = np.exp(logits - logits.mean(axis=0) * (self.defect == "across rows"))
            return (
                logits
                if self.defect == "logits"
                else exponentials / exponentials.sum(axis=1, keepdims=True)
            )

        return FittedModel(Export(graph.finish(output, kernel.shape[1]), predict_probabilities), ())


class MultiColumnNovelty(Novelty):
    def fit(self, job):
        return FittedModel(build_shift_export(job.train), ())


# Case -> (component, the names of exactly the checks that it fails).
CHECK_CASES = {
    "valid loader": (MeterLoader(), ""),
    "crashing loader": (build_loader(refine=lambda *_: 1 / 0), "runs"),
    "claims no file": (build_loader(claim=lambda *_: 0), "claims"),
    "claims every file": (build_loader(claim=claim_any_file), "claims"),
    "drops skipped records": (build_modifying_loader(lambda batch: Batch(batch.frame)), "rows"),
    "zero-based row numbers": (build_column_overriding_loader(**{ROW: pl.col(ROW) - 1}), "rows"),
    "wrong type": (
        build_column_overriding_loader(received=pl.col("received").cast(pl.Int64)),
        "columns",
    ),
    "all-null feature": (
        build_column_overriding_loader(received=pl.lit(None, pl.Float64)),
        "columns",
    ),
    "label as feature": (build_loader(labels=("received",)), "columns"),
    "unknown field": (build_loader(common={"seconds": "sent"}), "common"),
    "misspelled column": (build_loader(common={"duration": "snet"}), "common"),
    "field of wrong type": (build_loader(common={"start": "sent"}), "common"),
    "crashes on truncation": (TruncationIntolerantLoader(), "damage"),
    "per-block values": (
        build_column_overriding_loader(sent=pl.col("sent") - pl.col("sent").min()),
        "batches",
    ),
    "stateful loader": (StatefulLoader(), "batches repeat"),
    "consuming claim": (build_loader(claim=claim_and_consume_source), "inputs"),
    "infinite fill": (build_cleaner(lambda x: np.inf), "output"),
    "nondeterministic fill": (build_cleaner(lambda x: next(COUNTER)), "repeat"),
    "mutating cleaner": (build_cleaner(fill_with_zeros), "inputs"),
    "exiting sampler": (build_sampler(lambda rows: exec("raise SystemExit")), "runs"),
    "array length mismatch": (build_sampler(lambda rows: replace(rows, y=rows.y[1:])), "rows"),
    "drops a class": (build_sampler(lambda rows: rows.take(rows.y < 2)), "rows"),
    "fractional category codes": (build_sampler(lambda rows: replace(rows, x=rows.x / 2)), "rows"),
    "unseeded sampler": (
        build_sampler(lambda rows: rows.take(np.arange(next(COUNTER), 500))),
        "repeat",
    ),
    "mutating sampler": (
        build_sampler(lambda rows: fill_with_zeros(rows.weight) or rows),
        "inputs",
    ),
    "valid transform": (build_transform(build_shift_export), ""),
    "feature count mismatch": (
        build_transform(build_shift_export, lambda rows: rows.features[1:]),
        "rows",
    ),
    "wrong transform graph": (
        build_transform(lambda rows: build_shift_export(rows, native_offset=1)),
        "export",
    ),
    "cumulative sum": (build_transform(build_cumulative_sum), "batches"),
    "unseeded transform": (
        build_transform(lambda rows: build_shift_export(rows, next(COUNTER))),
        "repeat",
    ),
    "mutating transform": (
        build_transform(lambda rows: build_shift_export(rows, fill_with_zeros(rows.x))),
        "inputs",
    ),
    "valid model": (NearestCentroid(), ""),
    "logits": (NearestCentroid(defect="logits"), "rows learns binary"),
    "reversed": (NearestCentroid(defect="reversed"), "learns"),
    "wrong graph": (NearestCentroid(defect="wrong graph"), "export binary"),
    "across rows": (NearestCentroid(defect="across rows"), "batches"),
    "unseeded": (NearestCentroid(defect="unseeded"), "repeat"),
    "mutating": (NearestCentroid(defect="mutating"), "inputs"),
    "one column": (NearestCentroid(defect="one column"), "binary"),
    "multi-column anomaly score": (MultiColumnNovelty(), "rows learns"),
}


@pytest.fixture
def sample(tmp_path):
    records = "".join(f"{n},{n * n},normal\n" for n in range(30))
    return Sample(
        write_input_file(tmp_path, f"sent,received,verdict\n{records}7,x,normal\n"), 31, skipped=1
    )


@pytest.mark.parametrize(("component", "expected_failures"), CHECK_CASES.values(), ids=CHECK_CASES)
def test_defect_fails_exactly_the_expected_checks(component, expected_failures, sample):
    outcomes = check(component, sample)
    assert [
        outcome.check for outcome in outcomes if outcome.status == "failed"
    ] == expected_failures.split(), outcomes
    other_statuses = {outcome.status for outcome in outcomes if outcome.status != "failed"}
    assert other_statuses == {"not run" if expected_failures == "runs" else "passed"}


@pytest.mark.parametrize(
    "defect", ["model.trees = 0", 'search."model.trees" = {low = 0, high = 9}', "steps = 1", "["]
)
def test_recipe_with_invalid_setting_fails(tmp_path, defect):
    valid_recipe = "model.use = 'random-forest'\n"
    assert_conforms(write_input_file(tmp_path, valid_recipe, "valid.toml"))
    with pytest.raises(AssertionError, match="settings failed"):
        assert_conforms(write_input_file(tmp_path, valid_recipe + defect, "broken.toml"))


def test_every_documented_check_has_a_failing_case():
    markdown = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    table = markdown[markdown.index("## Conformance checks") : markdown.index("## Reference")]
    covered_checks = {
        name for _, expected_failures in CHECK_CASES.values() for name in expected_failures.split()
    }
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == covered_checks | {"settings"}


def test_assert_conforms_reports_exception_location_and_checks_not_run(sample):
    with pytest.raises(AssertionError, match=r"ZeroDivisionError.*test_checks\.py, line \d+"):
        assert_conforms(CHECK_CASES["crashing loader"][0], sample)
    with pytest.raises(AssertionError, match=r"IndexError.*The file starts with"):
        assert_conforms(build_loader(claim=lambda self, source, options: source.head[9999]), sample)
    with pytest.raises(AssertionError, match="Skip causes: custom cause"):
        assert_conforms(build_loader(skips={"custom cause": pl.col("sent") >= 0}), sample)
    with pytest.raises(AssertionError, match="KeyError: 'mesage'"):
        assert_conforms(MisspelledKeyLoader(), sample)
    with pytest.raises(AssertionError, match="not run"):
        assert_conforms(MeterLoader())
