"""The compatibility check and drift detection."""

import polars as pl
import pytest

from tests.support import (
    format_delimited,
    make_netflow_rows,
    read_decompressed_bytes,
    run_cli,
    score_all_rows,
    write_input_file,
)

FLOWS = pl.read_csv(format_delimited(make_netflow_rows(2000)).encode())
ORIGINAL_VERSION_FILE, CORRECTED_VERSION_FILE = (
    "cicids2017/wednesday_2k.csv.gz",
    "cicids2017-corrected/BENIGN_2500.csv.gz",
)
STRATOSPHERE_LOG = "zeek-labelled/strato-008-mixed.conn.log.labeled.gz"


@pytest.fixture(scope="module")
def flows_file(tmp_path_factory):
    return write_input_file(tmp_path_factory.mktemp("flows"), FLOWS.write_csv())


@pytest.fixture
def score_frame(train_cached_bundle, flows_file, tmp_path):
    def run_score(frame, *options):
        return run_cli(
            "score",
            write_input_file(tmp_path, frame.write_csv()),
            "--model",
            train_cached_bundle(flows_file),
            *options,
        )

    return run_score


def test_incompatible_format_exits_3_and_writes_nothing(office_bundle, flows_file, tmp_path):
    result = run_cli("score", flows_file, "--model", office_bundle, "--out", tmp_path / "out.csv")
    result.assert_failure("Zeek conn.log", "NetFlow", "--features common", exit_status=3)
    assert list(tmp_path.iterdir()) == []


def test_missing_or_all_null_feature_is_never_imputed(score_frame):
    score_frame(FLOWS.drop("IN_BYTES")).assert_failure(
        "needs IN_BYTES", "--without IN_BYTES", exit_status=3
    )
    score_frame(FLOWS.with_columns(IN_BYTES=None)).assert_failure(
        "IN_BYTES is empty in every row", exit_status=3
    )


def test_row_with_too_many_null_features_is_skipped(score_frame):
    nulled_attack_features = pl.when(pl.col("Label") == 0).then(pl.col("^(IN|OUT)_.*$")).name.keep()
    report = score_frame(FLOWS.with_columns(nulled_attack_features), "--json").parse_json()
    assert report["files"][0]["skipped_by_cause"]["too many features are empty"]["count"] == 500


def test_training_flows_show_no_drift_for_any_class_mix(score_frame):
    assert score_frame(FLOWS, "--json").parse_json()["drift"] == []
    assert score_frame(FLOWS.filter(Attack="DoS"), "--json").parse_json()["drift"] == []


@pytest.mark.parametrize(
    ("change", "column", "kind", "expected_fraction"),
    [
        (pl.col("IN_BYTES") * 1000, "IN_BYTES", "range", 1),
        (pl.col("IN_PKTS") * 0 + 5, "IN_PKTS", "shift", 8 / 9),
        (pl.col("PROTOCOL") + 41 * (pl.col("Label") == 1), "PROTOCOL", "unseen", 0.25),
        (pl.when(pl.col("Label") == 0).then("IN_PKTS"), "IN_PKTS", "empty", 0.25),
    ],
)
def test_drift_is_measured_and_reported_before_verdicts(
    score_frame, change, column, kind, expected_fraction
):
    changed = FLOWS.with_columns(change)
    fractions = {
        (finding["column"], finding["kind"]): finding["share"]
        for finding in score_frame(changed, "--json").parse_json()["drift"]
    }
    assert fractions[column, kind] == pytest.approx(expected_fraction, abs=0.02)
    output = score_frame(changed).get_unwrapped_stdout()
    assert output.index(column) < output.index("Verdicts")


def test_seconds_are_converted_to_microseconds_exactly(
    real_data_directory, train_cached_bundle, tmp_path
):
    path = real_data_directory / "cicids2017/wednesday_2k.csv.gz"
    frame = pl.read_csv(read_decompressed_bytes(path), infer_schema_length=None)
    time_columns = pl.selectors.matches("Duration|IAT|Active|Idle")
    seconds_file = write_input_file(
        tmp_path, frame.with_columns(time_columns.cast(pl.Float64) / 1e6).write_csv()
    )
    assert score_all_rows(seconds_file, train_cached_bundle(path), tmp_path).equals(
        score_all_rows(path, train_cached_bundle(path), tmp_path)
    )
    assert (
        "converted to microseconds"
        in run_cli(
            "score", seconds_file, "--model", train_cached_bundle(path)
        ).get_unwrapped_stdout()
    )


@pytest.mark.parametrize(
    "name",
    ["test7.pcap", "eve.json", "test7.argus.csv", "test7.nfpcapd.json", "test7.nfstream660.csv"],
)
def test_common_feature_model_detects_same_scan_for_every_exporter(
    real_data_directory, train_cached_bundle, tmp_path, name
):
    model = train_cached_bundle(real_data_directory / STRATOSPHERE_LOG, "--features", "common")
    directory = real_data_directory / "one-capture/test7"

    def get_tcp_alerts(path):
        alerts = score_all_rows(path, model, tmp_path).filter(
            ~pl.col("verdict").is_in(["benign", "skipped"]), protocol=6
        )
        return set(alerts.select("src", "sport", "dst", "dport").rows())

    expected, actual = (
        get_tcp_alerts(directory / "conn.log.labeled"),
        get_tcp_alerts(directory / name),
    )
    assert len(expected) > 100
    assert len(expected & actual) > 0.95 * len(expected | actual)


def test_unavailable_common_field_error_suggests_without_option(
    real_data_directory, train_cached_bundle
):
    vpc, options = real_data_directory / "exports/aws-vpc/headerless.log", ("--features", "common")
    run_cli(
        "score",
        vpc,
        "--model",
        train_cached_bundle(real_data_directory / STRATOSPHERE_LOG, *options),
    ).assert_failure("--without duration", exit_status=3)
    model = train_cached_bundle(
        real_data_directory / STRATOSPHERE_LOG, *options, "--without", "duration"
    )
    assert (
        "assumed to be IP bytes" in run_cli("score", vpc, "--model", model).get_unwrapped_stdout()
    )


def test_inspect_lists_compatible_models(synthetic_logs, flows_file):
    for features in ("native", "common"):
        options = ["--name", features, "--features", features, "--set", "model.rounds=2"]
        run_cli("train", synthetic_logs[0], *options).assert_success()
    files = run_cli("inspect", synthetic_logs[1], flows_file, "--json").parse_json()["files"]
    assert [file["fits"] for file in files] == [["common@1", "native@1"], []]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ORIGINAL_VERSION_FILE, CORRECTED_VERSION_FILE),
        (CORRECTED_VERSION_FILE, "exports/cicflowmeter/same-flows-2018-names.csv"),
        (ORIGINAL_VERSION_FILE, "exports/cicflowmeter/python-microseconds.csv"),
    ],
)
def test_rows_of_another_cicflowmeter_version_are_detected_mid_file(
    real_data_directory, train_cached_bundle, tmp_path, first, second
):
    extra_training_files = [real_data_directory / "cicids2017-corrected/Botnet_736.csv.gz"] * (
        first == CORRECTED_VERSION_FILE
    )
    concatenated = write_input_file(
        tmp_path,
        read_decompressed_bytes(real_data_directory / first)
        + read_decompressed_bytes(real_data_directory / second),
    )
    corrected_only_columns = (
        ",Protocol,ICMP Code,ICMP Type,Total TCP Flow Time,Fwd RST Flags,Bwd RST Flags"
    )
    result = run_cli(
        "score",
        concatenated,
        "--model",
        train_cached_bundle(
            real_data_directory / first,
            *extra_training_files,
            "--without",
            "Down/Up Ratio" + corrected_only_columns * len(extra_training_files),
        ),
    )
    result.assert_failure("a mixture of meanings", exit_status=3)


def test_scaled_column_is_incompatible_but_one_outlier_cell_is_not(
    real_data_directory, train_cached_bundle, tmp_path
):
    frame = pl.read_csv(
        read_decompressed_bytes(real_data_directory / ORIGINAL_VERSION_FILE),
        infer_schema_length=None,
    )
    scaled = frame.with_columns(pl.col("Flow Duration") / pl.max("Flow Duration"))
    result = run_cli(
        "score",
        write_input_file(tmp_path, scaled.write_csv()),
        "--model",
        train_cached_bundle(real_data_directory / ORIGINAL_VERSION_FILE),
    )
    result.assert_failure("no known unit", exit_status=3)
    frame[3, "ACK Flag Count"] = 11
    run_cli(
        "score",
        write_input_file(tmp_path, frame.write_csv()),
        "--model",
        train_cached_bundle(real_data_directory / ORIGINAL_VERSION_FILE),
    ).assert_success()
