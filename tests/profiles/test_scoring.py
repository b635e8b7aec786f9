"""Models of CICFlowMeter and NetFlow columns score captures in the matching profile."""

import hashlib
import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import idskit
from idskit.contracts.loader import Profile, ReadOptions
from idskit.flows.inputs import partitions
from idskit.flows.inputs.discovery import InputCollection
from tests.loaders.pcap.captures import build_ethernet, build_ip, build_pcap, build_udp
from tests.profiles.support import (
    BUILDS,
    PROBE_COUNT,
    SCANNER,
    TARGET,
    build_office_capture,
)
from tests.profiles.test_build_detection import HEADER_COLUMNS, IDS2017, IDS2018
from tests.support import read_flows, run_cli, score_all_rows, write_input_file

PCAP_HEADER_BYTES = 24
CORRECTED = "cicids2017-corrected/B*"
KEEP_HEADERS = ("--with", ",".join(sorted(HEADER_COLUMNS)))
FROZEN_DIRECTORY = Path(__file__).parents[1] / "frozen"


@pytest.fixture
def cic_bundle(train_on_capture):
    return train_on_capture("--profile", "cicflowmeter")


def downgrade_bundle(path, directory):
    """Return the path of a copy in format 2, which does not record the build."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest, record = (json.loads(members[f"{name}.json"]) for name in ("manifest", "record"))
    del manifest["inputs"]["build"]
    for file in record["training_files"]:
        file |= {"build": None, "dialect": file["dialect"].partition("; build")[0]}
    members |= {
        "manifest.json": json.dumps(manifest).encode(),
        "record.json": json.dumps(record).encode(),
    }
    del members["bundle.json"]
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    members["bundle.json"] = json.dumps({"format_version": 2, "sha256": hashes})
    with zipfile.ZipFile(directory / "stored.idskit", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return directory / "stored.idskit"


@pytest.mark.parametrize(
    ("letter", "patterns"),
    [("A", [IDS2017]), ("B", [IDS2018]), ("D", []), ("E", [CORRECTED])],
    ids=BUILDS,
)
def test_capture_scores_as_its_java_output(
    real_data_directory, train_cached_bundle, train_on_capture, letter, patterns
):
    paths = [path for pattern in patterns for path in sorted(real_data_directory.glob(pattern))]
    detector = idskit.load(
        train_cached_bundle(*paths) if paths else train_on_capture("--build", "v4")
    )
    scores = set()
    for directory in (real_data_directory / "cicflowmeter-oracles").iterdir():
        actual, expected = (
            pl.from_pandas(detector.score(directory / name, all=True).flows)
            .filter(pl.col("verdict") != "skipped")  # the rows that Java makes of ARP
            .select("src", "sport", "dst", "dport", "verdict", "score")
            for name in ("capture.pcap.gz", f"build-{letter}.csv.gz")
        )
        assert_frame_equal(
            actual, expected, check_row_order=False, check_dtypes=False, abs_tol=1e-6
        )
        scores.update(actual["score"])
    assert len(scores) > 3


@pytest.mark.parametrize(
    ("options", "profile"),
    [
        (("--profile", "cicflowmeter"), "cicflowmeter, build cicids2017"),
        (("--build", "corrected"), "cicflowmeter, build corrected"),
        (("--profile", "netflow"), "netflow"),
    ],
)
def test_incident_has_hosts_times_filter_and_packets(train_on_capture, tmp_path, options, profile):
    path = write_input_file(tmp_path, build_office_capture(seed=1))
    bundle = train_on_capture(*options)
    report = run_cli("score", path, "--model", bundle, "--json").parse_json()
    assert f"Metered in the model's profile: {profile}." in report["files"][0]["notes"]
    (incident,) = (item for item in report["incidents"] if item["kind"] == "port scan")
    assert (incident["sources"], incident["targets"]) == ([SCANNER], [TARGET])
    assert incident["flows"] > 0.9 * PROBE_COUNT
    assert incident["first"].startswith("2023-11-14T22:14:1")
    assert SCANNER in incident["filter"]
    output_path = tmp_path / "incident.pcap"
    arguments = ("--model", bundle, "--incident", incident["id"], "--out", output_path)
    run_cli("extract", path, *arguments).assert_success()
    flows = read_flows(output_path)[0]
    assert set(flows["src"]) == {SCANNER}
    assert len(flows) >= incident["flows"]


def test_every_command_selects_the_profile(cic_bundle, capture, label_rules, tmp_path):
    run_cli("models", "import", cic_bundle, "--name", "cic").assert_success()
    rows = score_all_rows(capture, "cic", tmp_path)
    alert = rows.filter(verdict="scan").row(0, named=True)
    explained = run_cli("explain", capture, "--model", "cic", "--row", alert["row"], "--json")
    assert explained.parse_json()["dport"] == alert["dport"]
    assert run_cli("inspect", capture, "--json").parse_json()["files"][0]["fits"] == ["cic@1"]

    other_path = write_input_file(tmp_path, build_office_capture(seed=1))
    export_path = tmp_path / "flows.csv"
    idskit.convert(capture, to="cicflowmeter", label_rules=label_rules, out=export_path)
    trained = idskit.train(
        export_path, "m", test=other_path, label_rules=label_rules, settings={"model.rounds": 10}
    )
    assert trained.report.test_files[0].build == "cicids2017"
    assert trained.metrics.detection_rate > 0.9


def test_worker_opens_a_capture_in_the_profile(capture):
    options = ReadOptions(profile=Profile("cicflowmeter", "v4"))
    for file in InputCollection([capture], options):
        (partition,) = partitions.partition_file(file, options)
    with partitions.open_partition(partition) as file:
        assert (file.format, file.get_build().names) == ("cicflowmeter", ("v4",))


def test_capture_whose_flows_are_all_dropped_names_the_cause(cic_bundle, tmp_path):
    path = write_input_file(tmp_path, build_pcap([build_ip(build_udp())]))
    run_cli("score", path, "--model", cic_bundle).assert_failure("flows of one packet")


def test_analyzers_keep_their_own_flows(cic_bundle, capture, tmp_path):
    """The profile numbers rows differently, so rows must be matched by their first packet."""
    # The profile drops these flows of one packet.
    queries = [
        build_ethernet(build_ip(build_udp(port, 53), dst=TARGET)) for port in range(2000, 2050)
    ]
    content = build_pcap(queries, link_type=1) + capture.read_bytes()[PCAP_HEADER_BYTES:]
    capture = write_input_file(tmp_path, content)
    model_report = idskit.score(capture, cic_bundle).report
    result = idskit.score(capture, cic_bundle, analyzers="all")
    assert result.rows_scored == model_report.rows_scored
    assert set(model_report.files[0].notes) <= set(result.report.files[0].notes)
    (lead,) = (item for item in result.report.leads if item.kind == "port scan")
    assert (lead.flows, lead.verdict) == (PROBE_COUNT, "scan")
    ports = result.alerts.query(f"src == '{SCANNER}'")["dport"]
    assert sorted(ports) == list(range(1, PROBE_COUNT + 1))


def test_export_and_capture_train_together_in_the_build_of_the_export(
    capture, label_rules, tmp_path
):
    export_path = tmp_path / "flows.csv"
    other_path = write_input_file(tmp_path, build_office_capture(seed=1))
    idskit.convert(other_path, to="cicflowmeter", build="v4", out=export_path)
    arguments = ("train", capture, export_path, "--name", "m", "--label-rules", label_rules)
    run_cli(*arguments).assert_failure("use --profile cicflowmeter")
    run_cli(*arguments, "--profile", "netflow").assert_failure("the profile netflow")
    options = ("--profile", "cicflowmeter", "--set", "model.rounds=10", "--json")
    record = run_cli(*arguments, *options).parse_json()
    assert [file["build"] for file in record["training_files"]] == ["v4", "v4"]
    assert "--profile" in record["command"]


def test_netflow_refusal_names_the_option(real_data_directory, train_cached_bundle, capture):
    path = real_data_directory / "netflow-v2" / "nf-ton-iot-v2-with-addresses.csv.gz"
    options = (path, "--task", "binary", "--set", "sample.most_rows=2000")
    run_cli("score", capture, "--model", train_cached_bundle(*options)).assert_failure(
        "L7_PROTO", "--profile netflow", exit_status=3
    )
    detector = idskit.load(train_cached_bundle(*options, "--profile", "netflow"))
    assert len(detector.features) == 19
    assert detector.score(capture).rows_scored


def test_header_lengths_of_cicids2017_are_refused(
    real_data_directory, train_cached_bundle, capture
):
    bundle = train_cached_bundle(real_data_directory / IDS2017, *KEEP_HEADERS)
    assert set(idskit.load(bundle).features) >= HEADER_COLUMNS
    run_cli("score", capture, "--model", bundle).assert_failure(
        "min_seg_size_forward", "--profile cicflowmeter", exit_status=3
    )


@pytest.mark.parametrize("build", ["cicids2017", "corrected"])
def test_released_bundle_scores_a_capture_as_its_export(capture, tmp_path, build):
    """The bundle was trained on the capture's export, by a released version that wrote format 2."""
    bundle = FROZEN_DIRECTORY / f"{build}-build-bundle-2.idskit"
    idskit.convert(capture, to="cicflowmeter", build=build, out=tmp_path / "flows.csv")
    actual, expected = (
        score_all_rows(path, bundle, tmp_path)["verdict", "score"]
        for path in (capture, tmp_path / "flows.csv")
    )
    assert_frame_equal(actual, expected)


def test_stored_models_get_the_build_that_their_record_determines(
    real_data_directory, train_cached_bundle, capture, tmp_path
):
    path_2017, path_2018 = real_data_directory / IDS2017, real_data_directory / IDS2018
    stored = downgrade_bundle(train_cached_bundle(path_2018), tmp_path)
    assert idskit.score(capture, stored).report.files[0].build == "cse-cic-ids2018"

    stored = downgrade_bundle(train_cached_bundle(path_2017, *KEEP_HEADERS), tmp_path)
    (file,) = idskit.score(capture, stored).report.files
    assert file.build == "cicids2017"
    assert any("UDP flows may differ" in note for note in file.notes)
    (file,) = idskit.score(path_2018, stored).report.files  # it scored this file before
    assert any("without Ethernet padding" in note for note in file.notes)

    stored = downgrade_bundle(train_cached_bundle(path_2017, path_2018), tmp_path)
    run_cli("score", capture, "--model", stored).assert_failure("does not show", exit_status=3)
    run_cli("score", path_2017, path_2018, "--model", stored).assert_success()
