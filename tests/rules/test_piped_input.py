"""Commands that read their input several times give a pipe the result of a file."""

import io
import sys
import tempfile

import polars as pl
import pytest

from idskit.contracts.errors import InputError
from idskit.flows.sources.pipes import make_pipes_replayable
from tests.analysis.support import CLIENT, score_json
from tests.flows.inputs.test_archives import build_tar
from tests.support import run_cli, write_input_file

DOMAIN_RULES = "bad-example.net as beacon\nexample-tunnel.net as tunnel\nremaining as benign\n"


@pytest.fixture
def piped_archive(case_logs, tmp_path, monkeypatch):
    """The path of an archive of `case_logs`, whose content is also on standard input."""
    content = build_tar({path.name: path.read_bytes() for path in sorted(case_logs.iterdir())})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    return write_input_file(tmp_path, content, "case.tar")


def list_incidents(report):
    return [(item["id"], item["score"], item["flows"]) for item in report["incidents"]]


def test_model_analyzers_and_domain_rules_read_one_pipe(piped_archive, case_bundle, tmp_path):
    allowlist = write_input_file(tmp_path, "bad-example.net", "allow.txt")
    options = ("--model", case_bundle, "--analyzers", "all", "--allow", allowlist)
    piped, expected = score_json("-", *options), score_json(piped_archive, *options)
    assert list_incidents(piped) == list_incidents(expected) != []
    assert piped["allow"]["suppressed"] == {"bad-example.net": 60}
    assert {file["path"].partition("/")[0] for file in piped["files"]} == {"-"}


def test_domain_rules_label_a_pipe(piped_archive, tmp_path):
    rules, output = write_input_file(tmp_path, DOMAIN_RULES, "a.rules"), tmp_path / "flows.csv"
    arguments = ("-", "--to", "common", "--label-rules", rules, "--out", output)
    run_cli("convert", *arguments).assert_success()
    labels = pl.read_csv(output, infer_schema=False)["label"].to_list()
    assert (labels.count("beacon"), labels.count("tunnel")) == (60, 60)


def test_domain_rules_label_piped_test_files(piped_archive, case_logs, tmp_path):
    rules = write_input_file(tmp_path, DOMAIN_RULES, "a.rules")
    options = ("--label-rules", rules, "--name", "m", "--set", "model.rounds=2", "--json")
    report = run_cli("train", case_logs, "--test", "-", *options).parse_json()
    assert report["test_files"][0]["labels"]["beacon"] == 60


def test_host_with_a_model_names_the_pipe(piped_archive, case_bundle):
    piped, expected = (
        run_cli("host", CLIENT, path, "--model", case_bundle, "--json").parse_json()
        for path in ("-", piped_archive)
    )
    assert piped["flows"] == expected["flows"] > 0
    assert [file["path"] for file in piped["files"]] == ["-/conn.log"]


def test_compare_reads_one_pipe_for_each_model(synthetic_logs, office_bundle, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(synthetic_logs[1].read_bytes())))
    run_cli("models", "import", office_bundle).assert_success()
    report = run_cli("compare", "m", office_bundle, "--on", "-", "--json").parse_json()
    assert (report["tested_on"], len(report["models"])) == (["-"], 2)


def test_streams_of_a_pipe_have_independent_offsets(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"abcdef")))
    with make_pipes_replayable(["-"]) as (pipe,):
        first, second = pipe.open_stream(), pipe.open_stream()
        chunks = [first.read(3), second.read(1), first.read(1), second.read(), first.read()]
    assert chunks == [b"abc", b"a", b"d", b"bcdef", b"ef"]


def test_failed_copy_is_an_error_only_in_the_second_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"abcdef")))
    monkeypatch.setattr("idskit.flows.sources.pipes.MAX_MEMORY_BYTES", 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with make_pipes_replayable(["-"]) as (pipe,):
        assert pipe.open_stream().read() == b"abcdef"
        with pytest.raises(InputError, match="- is a pipe that must be read twice"):
            pipe.open_stream().read()
