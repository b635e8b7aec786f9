"""The terminal and HTML reports of `score`, and its output files."""

import gzip
import hashlib
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.analysis.support import add_beacon
from tests.support import IDSKIT_COMMAND, run_cli, run_subprocess, write_input_file
from tests.traffic import Traffic


def test_piped_report_has_ordered_sections_and_80_column_plain_text(synthetic_logs, office_bundle):
    text = (
        run_subprocess("score", synthetic_logs[1], "--model", office_bundle).assert_success().stdout
    )
    titles = re.findall(r"\n\n([A-Z]\w+)", text)
    expected = ["Affected", "Timeline", "Leads", "Compatibility", "Drift", "Verdicts", "Hosts"]
    assert [title for title in titles if title != "Low"][:7] == expected
    for line in text.splitlines():
        assert line == line.rstrip()
        assert len(line) <= 80 or "/" in line or "Allow rule" in line  # these are pasted
    assert "\x1b" not in text
    ascii_result = run_subprocess(
        "score",
        synthetic_logs[1],
        "--model",
        office_bundle,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert "\\u" not in ascii_result.assert_success().stdout


def test_every_report_format_includes_chain_of_custody(synthetic_logs, office_bundle, tmp_path):
    command = [
        "score",
        str(synthetic_logs[1]),
        "--model",
        str(office_bundle),
        "--html",
        str(tmp_path / "r.html"),
    ]
    reports = [
        run_cli(*command).stdout,
        (tmp_path / "r.html").read_text(),
        run_cli(*command, "--json").stdout,
    ]
    expected_values = [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in (synthetic_logs[1], office_bundle)
    ]
    expected_values += [
        version("idskit"),
        "idskit" + "".join(command),
        str(synthetic_logs[1].stat().st_size),
        "12346",
    ]
    for report in reports:
        assert [
            value for value in expected_values if value not in re.sub(r"[\s,]", "", report)
        ] == []


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_alert_file_is_identical_for_any_thread_count(
    name, synthetic_logs, office_bundle, tmp_path
):
    outputs = []
    for thread_count in "13":
        environment = os.environ | {"POLARS_MAX_THREADS": thread_count}
        run_subprocess(
            "score",
            *synthetic_logs,
            "--model",
            office_bundle,
            "--out",
            tmp_path / name,
            env=environment,
        ).assert_success()
        outputs.append((tmp_path / name).read_bytes())
    assert outputs[0] == outputs[1]


def test_output_cannot_overwrite_an_input(synthetic_logs, office_bundle, tmp_path):
    log, allowlist = (
        write_input_file(tmp_path, synthetic_logs[1].read_bytes(), "log.csv"),
        write_input_file(tmp_path, "22", "ok.csv"),
    )
    (link := tmp_path / "link.csv").hardlink_to(log)
    score_arguments = ("score", "--model", office_bundle, "--allow", allowlist)
    for option in ("--out", "--html"):
        for path in (log, link, allowlist):
            run_cli(*score_arguments, log, option, path).assert_failure("also an input")
    run_cli(*score_arguments, log, "--html", office_bundle).assert_failure("also an input")
    run_cli(
        *score_arguments, log, "--html", tmp_path / "a.csv", "--out", tmp_path / "a.csv"
    ).assert_failure("same file")
    with log.open() as stdin:
        argv = [*IDSKIT_COMMAND, *map(str, score_arguments), "-", "--out", log]
        assert subprocess.run(argv, stdin=stdin, capture_output=True).returncode == 1
    assert log.read_bytes() == synthetic_logs[1].read_bytes()


def test_unwritable_html_path_fails_before_any_output(synthetic_logs, office_bundle, tmp_path):
    outputs = ("--out", tmp_path / "a.csv", "--html", tmp_path / "absent" / "r.html")
    run_cli("score", synthetic_logs[1], "--model", office_bundle, *outputs).assert_failure(
        "Cannot write", "r.html"
    )
    assert list(tmp_path.iterdir()) == []


def test_closed_or_full_stdout_causes_no_traceback(synthetic_logs, office_bundle):
    argv = [
        *IDSKIT_COMMAND,
        "score",
        synthetic_logs[1],
        "--model",
        office_bundle,
        "--fail-on-alert",
    ]
    reader, writer = os.pipe()
    os.close(reader)
    closed_pipe_result = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (closed_pipe_result.returncode, closed_pipe_result.stderr) == (4, b"")
    if (device := Path("/dev/full")).exists():
        with device.open("w") as full_device:
            result = subprocess.run(argv, stdout=full_device, stderr=subprocess.PIPE, text=True)
        assert (result.returncode, result.stderr.partition(": No")[0]) == (
            1,
            "Error: Cannot write the report",
        )


def test_report_warns_of_ignored_duplicate_and_training_files(
    synthetic_logs, office_bundle, tmp_path
):
    unsupported_files = {f"dns{n}.log": "a\tb\n" for n in range(12)}
    copies = {
        "conn.log": synthetic_logs[0].read_bytes(),
        "conn.log.gz": gzip.compress(synthetic_logs[0].read_bytes()),
    }
    for name, content in (
        unsupported_files | copies | {"empty.log": "", "wiped.log": bytes(99)}
    ).items():
        write_input_file(tmp_path, content, name)
    report = run_cli(
        "score", tmp_path, "--model", office_bundle, "--false-alarms", "0.1", "--json"
    ).parse_json()
    assert len(report["passed_over"]) == 14
    assert report["rows_scored"] == report["rows_skipped"] == report["files"][1]["skipped"]
    for phrase in (
        "empty.log",
        "wiped.log",
        "The training data includes",
    ):
        assert phrase in " ".join(report["notes"])
    assert report["test_false_alarm_rate"] is None
    assert 0.05 < report["false_alarms"]["rate"] <= 0.1


def test_scoring_opens_no_socket(synthetic_logs, office_bundle, tmp_path):
    script = (
        "import os, sys; from idskit.cli.app import main\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and os._exit(9)); main()"
    )
    outputs = ("--out", tmp_path / "a.csv", "--html", tmp_path / "r.html")
    command = [sys.executable, "-c", script]
    run_subprocess(
        "score", synthetic_logs[1], "--model", office_bundle, *outputs, command=command
    ).assert_success()


def test_html_replaces_an_earlier_report_but_no_evidence(tmp_path):
    traffic = add_beacon(Traffic())
    logs, other_log = traffic.write_logs(tmp_path / "a"), traffic.write_logs(tmp_path / "b")
    for title in ("First", "Second"):
        run_cli("score", logs, "--html", logs / "r.html", "--title", title).assert_success()
    assert "Second" in (logs / "r.html").read_text()
    content = (other_log := other_log / "conn.log").read_bytes()
    run_cli("score", "--html", other_log, logs).assert_failure("is not a report")
    assert other_log.read_bytes() == content
