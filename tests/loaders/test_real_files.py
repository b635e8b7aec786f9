"""Format detection and parsing of real files, checked against independent record counts."""

import json
import re
from collections import Counter

import polars as pl
import pytest

from tests.support import read_decompressed_bytes, read_flows, run_cli, write_input_file

FORMAT_BY_PATH_PATTERN = {
    r"\.pcap": "pcap",
    r"^cicids|^cse-cic|cicflowmeter": "cicflowmeter",
    r"argus": "argus",
    r"aws-vpc": "aws-vpc",
    r"nfdump|nfpcapd": "nfdump",
    r"eve\.json": "suricata",
    r"nfstream": "nfstream",
    r"^netflow": "netflow",
    r"^nsl-kdd": "nsl-kdd",
    r"^unsw": "unsw-nb15",
    r"conn\.": "zeek",
}
FILES_WITHOUT_FLOWS = [
    "exports/cicflowmeter/v4-header-only.csv",
    "exports/nfdump/fcparser.nfdump171.csv",
    "exports/suricata/alerts-only.eve.json",
]


def find_format_pattern(relative_path):
    return next(
        pattern for pattern in FORMAT_BY_PATH_PATTERN if re.search(pattern, str(relative_path))
    )


def count_records(path, format_name):
    if path.suffix == ".parquet":
        return len(pl.read_parquet(path))
    text = read_decompressed_bytes(path).decode("latin-1")
    lines = [line for line in text.split("\n") if line.strip() and line.strip()[0] not in "#@"]
    if text.startswith("["):
        return len(json.loads(text))
    if format_name == "suricata":
        return sum(json.loads(line)["event_type"] == "flow" for line in lines)
    if format_name == "nfdump":
        return int(lines[-1].split(",")[0]) if "Summary" in text else len(lines) - 1
    has_header = format_name not in ("zeek", "nsl-kdd") and "headerless" not in path.name
    return len(lines) - has_header


@pytest.mark.parametrize("pattern", FORMAT_BY_PATH_PATTERN)
def test_format_is_detected_and_every_record_is_counted(real_data_directory, pattern):
    paths = [path for path in real_data_directory.glob("*/**/*") if path.is_file()]
    paths = [
        path
        for path in paths
        if find_format_pattern(path.relative_to(real_data_directory)) == pattern
    ]
    file_reports = run_cli("inspect", *paths, "--json").parse_json()["files"]
    assert len(file_reports) == len(paths) > 0
    for path, file_report in zip(paths, file_reports, strict=True):
        assert file_report["format"] == FORMAT_BY_PATH_PATTERN[pattern], path
        assert all(
            re.search("IP|link|NODATA|logged more than once", cause)  # some files are copies
            for cause in file_report["skipped_by_cause"]
        ), path
        if file_report["format"] != "pcap":  # the tests in pcap/ count packets
            assert file_report["rows"] + file_report["skipped"] == count_records(
                path, file_report["format"]
            ), path


@pytest.mark.parametrize("name", FILES_WITHOUT_FLOWS)
def test_inspect_reports_file_without_flows(real_data_directory, name):
    result = run_cli("inspect", real_data_directory / name)
    assert "contains no flows" in result.get_unwrapped_stdout()


@pytest.mark.parametrize(
    ("name", "expected_labels", "unlabeled_count"),
    [
        (
            "nsl-kdd/KDDTrain+.txt.gz",
            {"benign": 67343, "DoS": 45927, "Probe": 11656, "R2L": 995, "U2R": 52},
            0,
        ),
        ("nsl-kdd/KDDTest-21.arff.gz", {"benign": 2152, "attack": 9698}, 0),
        ("zeek-labelled/strato-001-njrat.conn.log", {"benign": 9, "CC": 244}, 739),
        (
            "zeek-labelled/iot23-34-1.conn.log.labeled.gz",
            {"benign": 1923, "DDoS": 14394, "C&C": 6706, "PartOfAHorizontalPortScan": 122},
            0,
        ),
        (
            "unsw-nb15/UNSW-NB15_1_first3000_headerless.csv.gz",
            {
                "benign": 2902,
                "DoS": 8,
                "Exploits": 57,
                "Generic": 6,
                "Reconnaissance": 23,
                "Shellcode": 4,
            },
            0,
        ),
        ("exports/cicflowmeter/v4-short-names-2023.csv", {}, 34),
    ],
)
def test_label_counts_match_expected_counts(
    real_data_directory, name, expected_labels, unlabeled_count
):
    _, read_stats = read_flows(real_data_directory / name)
    assert (read_stats.labels, read_stats.unlabelled) == (Counter(expected_labels), unlabeled_count)


def test_every_nsl_kdd_attack_type_maps_to_one_of_four_classes(real_data_directory):
    _, read_stats = read_flows(real_data_directory / "nsl-kdd/KDDTest+.txt.gz")
    assert set(read_stats.labels) == {"benign", "DoS", "Probe", "R2L", "U2R"}


@pytest.mark.parametrize(
    ("first_name", "second_name", "differing_columns"),
    [
        (
            "cicflowmeter/same-flows-2017-names.csv",
            "cicflowmeter/same-flows-2018-names.csv",
            ["#class", "#kind"],
        ),
        # The CSV rounds timestamps to seconds, and the JSON omits counters that are 0.
        (
            "nfdump/slips-test1.nfdump171.csv.gz",
            "nfdump/slips-test1.nfdump171.json.gz",
            ["ts", "te", "#line", "opkt", "obyt"],
        ),
    ],
)
def test_dialects_of_same_flows_parse_to_equal_records(
    real_data_directory, first_name, second_name, differing_columns
):
    first_flows, second_flows = (
        read_flows(real_data_directory / "exports" / name)[0].drop(differing_columns)
        for name in (first_name, second_name)
    )
    shared_columns = [name for name in first_flows.columns if name in second_flows]
    assert len(shared_columns) > 9
    assert first_flows.select(shared_columns).equals(second_flows.select(shared_columns))


def test_every_cicflowmeter_column_is_declared(real_data_directory):
    for path in [
        *real_data_directory.glob("exports/cicflowmeter/*"),
        *real_data_directory.glob("cicids2017*/*.csv"),
    ]:
        header_names = read_decompressed_bytes(path).split(b"\n")[0].decode().split(",")
        label_names = {"Label", "Attempted Category"}
        expected_names = {name.strip() for name in header_names} - label_names
        assert len(read_flows(path)[0].select("^[^#].*$").columns) == len(expected_names)


def test_zeek_json_and_tsv_parse_to_equal_records(real_data_directory, tmp_path):
    path = real_data_directory / "exports/zeek/zat.conn.json"
    table = pl.read_ndjson(path, infer_schema_length=None).write_csv(separator="\t", null_value="-")
    tsv_flows, _ = read_flows(write_input_file(tmp_path, "#fields\t" + table))
    assert read_flows(path)[0].drop("#line").equals(tsv_flows.drop("#line"))


def test_concatenated_zeek_logs_of_different_versions_match_separate_reads(
    real_data_directory, tmp_path
):
    paths = [
        real_data_directory / "exports/zeek" / name
        for name in ("zat.conn.log", "zeek-renamed-fields.conn.log")
    ]
    concatenated_flows, _ = read_flows(
        write_input_file(tmp_path, b"".join(path.read_bytes() for path in paths)), "common"
    )
    expected_flows = pl.concat(read_flows(path, "common")[0] for path in paths)
    assert concatenated_flows.drop("#row", "#line").equals(expected_flows.drop("#row", "#line"))


def test_netflow_duration_wraparound_is_corrected(real_data_directory, tmp_path):
    path = real_data_directory / "netflow-v2/nf-bot-iot-v2.csv.gz"
    assert read_flows(path, "common")[0]["duration"].head(2).to_list() == [1.469, 1.547]
    v1_table = pl.read_csv(read_decompressed_bytes(path), n_rows=2).drop(
        "DURATION_IN", "DURATION_OUT"
    )
    flows, _ = read_flows(write_input_file(tmp_path, v1_table.write_csv()), "common")
    assert flows["duration"].to_list() == [1.469, 1.547]


def test_netflow_v3_timestamps_give_start_and_duration(tmp_path):
    text = "FLOW_START_MILLISECONDS,FLOW_END_MILLISECONDS,IN_PKTS,OUT_PKTS,SRC_TO_DST_IAT_MAX\n"
    path = write_input_file(tmp_path, text + "1424242193040,1424242193543,2,2,9\n")
    frame, _ = read_flows(path, "common")
    assert str(frame["start"][0]) == "2015-02-18 06:49:53.040000+00:00"
    assert frame["duration"][0] == 0.503
    assert read_flows(path)[0]["SRC_TO_DST_IAT_MAX"][0] == 9


def test_vpc_log_with_custom_field_order_matches_default_order(real_data_directory, tmp_path):
    path = real_data_directory / "exports/aws-vpc/headerless.log"
    header = (real_data_directory / "exports/aws-vpc/nodata.log").read_text().splitlines()[0]
    lines = (" ".join(line.split()[::-1]) for line in [header, *path.read_text().splitlines()])
    reordered_flows, _ = read_flows(write_input_file(tmp_path, "\n".join(lines)), "common")
    assert reordered_flows.drop("#line").equals(read_flows(path, "common")[0].drop("#line"))
    assert reordered_flows.select("dport", "src_packets", "dst_packets").row(0) == (22, 54, 20)
