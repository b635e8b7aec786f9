"""The build of each real CICFlowMeter file, and its effect on training and on scoring exports."""

import polars as pl
import pytest

import idskit
from tests.loaders.pcap.captures import (
    ACK,
    FIN,
    SYN,
    build_ethernet,
    build_ip,
    build_pcap,
    build_tcp,
)
from tests.support import read_decompressed_bytes, read_flows, run_cli, write_input_file

PSH, URG = 8, 32
HEADER_COLUMNS = {"Fwd Header Length", "Bwd Header Length", "min_seg_size_forward"}
IDS2017 = "cicids2017/wednesday_2k.csv.gz"
IDS2018 = "cse-cic-ids2018/with-benign/Brute_Force_-XSS.csv.gz"
EXPECTED_BUILDS = {
    "cicids2017/**/*.csv*": "cicids2017",
    "cse-cic-ids2018/*/*": "cse-cic-ids2018",
    "cicids2017-corrected/*": "corrected",
    "cicflowmeter-oracles/cicids2017-one-flow/build-A*": "cicids2017",
    "cicflowmeter-oracles/cicids2017-one-flow/build-B*": "cse-cic-ids2018",
    "cicflowmeter-oracles/[sw]*/build-[AB]*": None,  # both builds wrote the same rows
    "cicflowmeter-oracles/*/build-D*": "v4",
    "cicflowmeter-oracles/*/build-E*": "corrected",
    "exports/cicflowmeter/v3-*": "cicids2017",
    "exports/cicflowmeter/v4-[ls]*": "v4",
    "exports/cicflowmeter/python-*": None,
}


def get_builds(*inputs):
    return {file.build for file in idskit.inspect(inputs).report.files}


def read_rows(path):
    return pl.read_csv(read_decompressed_bytes(path), infer_schema=False)


@pytest.mark.parametrize(("pattern", "expected_build"), EXPECTED_BUILDS.items())
def test_every_real_file_has_its_build(real_data_directory, pattern, expected_build):
    assert get_builds(*real_data_directory.glob(pattern)) == {expected_build}


def test_values_decide_where_a_copy_has_other_names(real_data_directory, tmp_path):
    """Copies of the data sets often rename the columns, drop some, and make the labels binary."""
    for name, expected_build in (
        (IDS2017, "cicids2017"),
        (IDS2018, "cse-cic-ids2018"),
        ("cicids2017-corrected/Botnet_736.csv.gz", "corrected"),
    ):
        rows = read_flows(real_data_directory / name)[0].drop(pl.selectors.contains("#", "RST F"))
        path = write_input_file(
            tmp_path, rows.rename({"Init_Win_bytes_forward": "Init Fwd Win Bytes"}).write_csv()
        )
        assert get_builds(path) == {expected_build}


def test_evidence_after_the_first_rows_counts(capture, tmp_path):
    idskit.convert(capture, to="cicflowmeter", out=tmp_path / "flows.csv")
    rows = read_rows(tmp_path / "flows.csv")
    udp_rows = rows.filter(Protocol="17")
    assert get_builds(write_input_file(tmp_path, udp_rows.write_csv())) == {None}
    path = write_input_file(tmp_path, pl.concat([udp_rows] * 20 + [rows]).write_csv())
    assert get_builds(path) == {"cicids2017"}


def test_published_sets_are_not_one_format(real_data_directory, train_cached_bundle, tmp_path):
    paths = [real_data_directory / name for name in (IDS2017, IDS2018)]
    result = run_cli("score", paths[1], "--model", train_cached_bundle(paths[0]))
    result.assert_failure("Ethernet padding", "--without", exit_status=3)
    concatenated = pl.concat([read_flows(path)[0] for path in paths], how="diagonal")
    path = write_input_file(
        tmp_path, concatenated.drop("Protocol", pl.selectors.contains("#")).write_csv()
    )
    result = run_cli("score", path, "--model", train_cached_bundle(paths[0]))
    result.assert_failure("a mixture of meanings", exit_status=3)

    pooled_bundle = train_cached_bundle(*paths)
    features = set(idskit.load(pooled_bundle).features)
    assert "Flow Duration" in features
    assert not features & {"Bwd Packet Length Min", "act_data_pkt_fwd", *HEADER_COLUMNS}
    run_cli("score", *paths, "--model", pooled_bundle).assert_success()


def test_v4_and_corrected_are_not_one_format(capture, train_on_capture, tmp_path):
    idskit.convert(capture, to="cicflowmeter", build="corrected", out=tmp_path / "flows.csv")
    result = run_cli("score", tmp_path / "flows.csv", "--model", train_on_capture("--build", "v4"))
    result.assert_failure("build corrected", "first packet counted once", exit_status=3)


def test_default_training_excludes_what_no_capture_reproduces(
    real_data_directory, train_cached_bundle, capture
):
    corrected_columns = {
        *(f"Subflow {side} {unit}" for side in ("Fwd", "Bwd") for unit in ("Packets", "Bytes")),
        *("Init_Win_bytes_backward", "act_data_pkt_fwd", "Total TCP Flow Time"),
    }
    for pattern, expected_columns in (
        (IDS2017, HEADER_COLUMNS),
        (IDS2018, set()),
        ("cicids2017-corrected/B*", corrected_columns),
    ):
        paths = sorted(real_data_directory.glob(pattern))
        detector = idskit.load(train_cached_bundle(*paths))
        available_columns = set(idskit.inspect(paths[0]).report.files[0].features)
        assert available_columns - set(detector.features) == expected_columns
        assert detector.score(capture).rows_scored


def test_build_option_sets_the_build_of_a_file_without_evidence(capture, tmp_path):
    idskit.convert(capture, to="cicflowmeter", out=tmp_path / "flows.csv")
    path = write_input_file(
        tmp_path, read_rows(tmp_path / "flows.csv").filter(Protocol="17").write_csv()
    )
    options = ("--name", "m", "--task", "anomaly", "--build")
    run_cli("train", path, *options, "cicids2017").assert_success()
    assert idskit.score(capture, "m").report.files[0].build == "cicids2017"
    run_cli("train", path, *options, "v4").assert_failure("is from build", "not v4")


def convert_segments(directory, build, segments, frame_bytes=60):
    frames = [build_ethernet(build_ip(segment)).ljust(frame_bytes, b"\0") for segment in segments]
    path = write_input_file(directory, build_pcap(frames, link_type=1))
    return idskit.convert(
        path, to="cicflowmeter", build=build, out=directory / f"{frame_bytes}.csv"
    ).out


def test_xmas_probes_are_not_taken_for_legacy_rows(tmp_path):
    probes = [build_tcp(dport=port, flags=FIN | PSH | URG) for port in range(1, 30)]
    (file,) = idskit.inspect(convert_segments(tmp_path, "corrected", probes)).report.files
    assert (file.build, file.notes) == ("corrected", [])


def test_one_padded_flow_shows_its_build(tmp_path):
    retried_syn = [build_tcp(flags=SYN, option_bytes=4)] * 2
    assert get_builds(convert_segments(tmp_path, "cicids2017", retried_syn)) == {"cicids2017"}


def test_build_option_keeps_the_lengths_of_an_unpadded_capture(tmp_path):
    segments = [build_tcp(dport=port, flags=flags) for port in range(300) for flags in (SYN, ACK)]
    paths = [
        convert_segments(tmp_path, "cicids2017", segments[:300]),
        convert_segments(tmp_path, "cicids2017", segments[300:], frame_bytes=54),
    ]
    record = idskit.train(paths, "m", task="anomaly").report
    assert "Min Packet Length" not in record.columns
    assert any("name it with --build" in note for note in record.notes)
    record = idskit.train(paths, "m", task="anomaly", build="cicids2017").report
    assert "Min Packet Length" in record.columns
