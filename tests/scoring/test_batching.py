"""Results do not depend on batch merging or block dtypes, and retained rows release buffers."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from idskit.alerts.incidents.aggregator import IncidentAggregator
from idskit.contracts.loader import ReadOptions
from idskit.utils.factorize import count_distinct_rows
from idskit.utils.frames import copy_string_buffers, gather_rows
from idskit.workflows.models.loading import load_model
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.scoring import score as workflow
from tests.support import format_delimited, make_netflow_rows, run_cli, write_input_file

FLOWS = pl.read_csv(format_delimited(make_netflow_rows(12_000)).encode())
FLOWS = FLOWS.with_columns(
    IPV4_DST_ADDR=pl.lit("192.168.100.200"),
    L4_SRC_PORT=40_000,
    OUT_BYTES=pl.col("IN_BYTES") // 2,
    # Near wraparound, so the duration is a subtraction that is negative in the unselected branch.
    FLOW_DURATION_MILLISECONDS=4_294_000 + pl.int_range(pl.len()) % 2000,
)


@pytest.fixture(scope="module")
def model(train_cached_bundle, tmp_path_factory):
    return train_cached_bundle(
        write_input_file(tmp_path_factory.mktemp("flows"), FLOWS[:2000].write_csv())
    )


def score_to_parquet(path, model, out, *options):
    report = run_cli("score", path, "--model", model, "--out", out, "--json", *options).parse_json()
    return report, pl.read_parquet(out)


@pytest.mark.parametrize("options", [(), ("--all",)])
def test_directory_results_equal_per_file_results(model, tmp_path, options):
    nulled_columns = pl.when(pl.int_range(pl.len()) != 7).then(pl.col("^(IN|OUT)_.*$")).name.keep()
    texts = [
        FLOWS[:40].write_csv(),
        FLOWS[40:90].with_columns(nulled_columns).write_csv(),  # a row that the model skips
        FLOWS[90:130].write_csv(),
        FLOWS[130:170].write_csv() + "malformed,row\n",
        FLOWS[170:200].drop("Label", "Attack").write_csv(),
        FLOWS[200:230].drop("IPV4_DST_ADDR").write_csv(),
        FLOWS[:0].write_csv(),
        FLOWS[230:260].write_csv(),
    ]
    (directory := tmp_path / "logs").mkdir()
    paths = [write_input_file(directory, text, f"{index}.csv") for index, text in enumerate(texts)]
    out = tmp_path / "out.parquet"

    report, rows = score_to_parquet(directory, model, out, *options)
    per_file_results = [
        score_to_parquet(path, model, out, *options) for path in paths if path.stem != "6"
    ]

    expected_rows = pl.concat(file_rows for _, file_rows in per_file_results)
    assert_frame_equal(rows.drop("incident"), expected_rows.drop("incident"))  # these span files
    assert [file for file in report["files"] if file["rows"]] == [
        file_report["files"][0] for file_report, _ in per_file_results
    ]
    assert [file["skipped"] for file in report["files"]] == [0, 1, 0, 1, 0, 0, 0, 0]
    assert report["metrics"]["rows"] == 260 - 30 - 1


def test_all_null_column_in_one_merged_file_is_incompatible(model, tmp_path):
    for index, flows in enumerate([FLOWS[:50], FLOWS[:50].with_columns(IN_BYTES=None), FLOWS[:50]]):
        write_input_file(tmp_path, flows.write_csv(), f"{index}.csv")
    run_cli("score", tmp_path, "--model", model).assert_failure(
        "1.csv", "IN_BYTES is empty", exit_status=3
    )


def test_downcast_integer_blocks_match_single_block_results(model, tmp_path):
    late_fraction = pl.when(pl.int_range(pl.len()) == 9000).then(pl.lit("2.5")).otherwise("IN_PKTS")
    sparse_nulls = pl.when(pl.int_range(pl.len()) % 500 > 0).then("OUT_BYTES")
    path = write_input_file(
        tmp_path, FLOWS.with_columns(IN_PKTS=late_fraction, OUT_BYTES=sparse_nulls).write_csv()
    )

    def score_with_block_size(block_bytes):
        rows, options = [], ReadOptions(block_bytes=block_bytes)
        request = workflow.ScoreRequest([path], include_all_flows=True, options=options)
        result = workflow.score_inputs(
            load_model(str(model), ModelRepository()), request, on_rows=rows.append
        )
        return pl.concat(rows), result.incidents, result.drift, result.metrics

    (rows, *results), (expected_rows, *expected_results) = (
        score_with_block_size(150_000),
        score_with_block_size(1 << 24),
    )
    assert_frame_equal(rows, expected_rows)
    assert results == expected_results
    assert expected_results[0]


def test_copied_rows_release_source_buffers():
    texts = pl.DataFrame({"a": [f"an address, number {n}" for n in range(20_000)] + [None]})
    source = texts.with_columns(nested=pl.struct("a"))
    selected_rows = gather_rows(
        source, (pl.int_range(len(source), eager=True) % 5000 == 0).to_numpy()
    )
    tables = (
        frame.to_arrow(compat_level=pl.CompatLevel.newest())
        for frame in (copy_string_buffers(selected_rows), source)
    )
    assert 10 * next(tables).get_total_buffer_size() < next(tables).get_total_buffer_size()
    assert_frame_equal(copy_string_buffers(selected_rows), source.gather_every(5000))


@pytest.mark.parametrize("options", [(), ("--all",)])
def test_single_alert_does_not_retain_its_block(model, tmp_path, monkeypatch, options):
    flows = FLOWS[:2000].filter((pl.col("Label") == 0) | (pl.int_range(pl.len()) == 0))
    added_alerts, add_alerts = [], IncidentAggregator.add_alerts
    monkeypatch.setattr(
        IncidentAggregator,
        "add_alerts",
        lambda aggregator, alerts: (added_alerts.append(alerts), add_alerts(aggregator, alerts)),
    )
    score_to_parquet(
        write_input_file(tmp_path, flows.write_csv()), model, tmp_path / "out.parquet", *options
    )
    (alerts,) = added_alerts
    buffer_size = (
        alerts["dst"].to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size()
    )
    assert len(alerts) == 1
    assert buffer_size < flows["IPV4_DST_ADDR"].str.len_bytes().sum() / 10


@given(st.integers(1, 20_000), st.integers(1, 10_000), st.integers(0, 99))
def test_distinct_row_counts_match_polars(row_count, distinct_count, seed):
    frame = pl.select(n=pl.int_range(row_count).hash(seed) % distinct_count)
    assert dict(count_distinct_rows(frame)) == {
        (n,): count for n, count in frame["n"].value_counts().rows()
    }
