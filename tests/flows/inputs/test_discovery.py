import gzip
import hashlib

from tests.support import (
    format_delimited,
    make_netflow_rows,
    run_cli,
    run_subprocess,
    write_input_file,
)

FLOWS = format_delimited(make_netflow_rows(10))
DNS_LOG = "#fields ts uid id.orig_h id.resp_h proto query\n1 a b c udp x\n".replace(" ", "\t")


def test_other_logs_in_zeek_directory_are_ignored(tmp_path, synthetic_logs, office_bundle):
    (tmp_path / "zeek/monday").mkdir(parents=True)
    write_input_file(
        tmp_path,
        gzip.compress(synthetic_logs[1].read_bytes()),
        "zeek/monday/conn.00:00-01:00.log.gz",
    )
    write_input_file(tmp_path, DNS_LOG, "zeek/dns.log")
    write_input_file(tmp_path, "", "zeek/stderr.log")
    report = run_cli("score", tmp_path / "zeek", "--model", office_bundle, "--json").parse_json()
    assert report["rows_scored"] == 12_346
    empty_file_note, unknown_format_note = report["notes"]
    assert empty_file_note.endswith("stderr.log.")
    assert unknown_format_note.endswith("dns.log.")
    run_cli("score", tmp_path / "zeek/dns.log", "--model", office_bundle).assert_failure(
        "unrecognized format"
    )


def test_directory_without_flow_files_is_an_error(tmp_path):
    run_cli("inspect", tmp_path).assert_failure("No flow file")


def test_duplicate_path_is_read_once(tmp_path):
    path = write_input_file(tmp_path, FLOWS)
    assert len(run_cli("inspect", path, tmp_path, "--json").parse_json()["files"]) == 1


def test_compressed_stdin_is_hashed_before_decompression():
    compressed = gzip.compress(FLOWS.encode())
    (file,) = run_subprocess("inspect", "-", "--json", stdin=compressed).parse_json()["files"]
    assert (file["rows"], file["bytes"]) == (10, len(compressed))
    assert file["sha256"] == hashlib.sha256(compressed).hexdigest()


def test_error_for_tied_claim_scores_names_both_formats(tmp_path):
    path = write_input_file(tmp_path, "IN_PKTS,OUT_PKTS,TotPkts,TotBytes\n1,2,3,4\n")
    run_cli("inspect", path).assert_failure("argus or netflow", "--format")
    assert (
        run_cli("inspect", path, "--format", "argus", "--json").parse_json()["files"][0]["rows"]
        == 1
    )
    run_cli("inspect", path, "--format", "zeek").assert_failure("not a Zeek conn.log")
