import random

import pytest

from tests.support import run_cli
from tests.traffic import ATTACKS, BENIGN, LARGE_LOG_SHAPES, Context, Traffic, write_large_conn_log


def generate_all_scenarios(seed):
    traffic, rng = Traffic(seed), random.Random(seed)
    for add_scenario in (ATTACKS | BENIGN).values():
        add_scenario(traffic, rng, Context(duration=600))
    return traffic


def assert_no_skipped_rows(path, row_count):
    assert f"{row_count:,} valid, 0 skipped" in run_cli("inspect", path).get_unwrapped_stdout()


@pytest.fixture(scope="module")
def traffic():
    return generate_all_scenarios(1)


def test_seed_determines_records(traffic):
    assert generate_all_scenarios(1).records == traffic.records
    assert generate_all_scenarios(2).records != traffic.records


@pytest.mark.parametrize("log_format", ["tsv", "json"])
def test_inspect_reads_every_connection(traffic, tmp_path, log_format):
    traffic.write_logs(tmp_path, log_format, conn_only=True)
    assert [path.name for path in tmp_path.iterdir()] == ["conn.log"]
    assert_no_skipped_rows(tmp_path / "conn.log", len(traffic.records["conn"]))


@pytest.mark.parametrize("shape", LARGE_LOG_SHAPES)
def test_large_log_is_reproducible_and_valid(tmp_path, shape):
    first, second = (
        write_large_conn_log(tmp_path / name, shape, 2000) for name in ("a.log", "b.log")
    )
    assert first.read_bytes() == second.read_bytes()
    assert_no_skipped_rows(first, 2000)
