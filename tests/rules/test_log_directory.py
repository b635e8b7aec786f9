"""A model's commands on a Zeek directory, which has one flow log among others."""

import shutil

from tests.support import run_cli


def test_explain_selects_the_only_flow_file(case_logs, case_bundle, tmp_path):
    options = ("--row", 30, "--model", case_bundle, "--json")
    expected = run_cli("explain", case_logs / "conn.log", *options).parse_json()
    assert run_cli("explain", case_logs, *options).parse_json() == expected
    directory = shutil.copytree(case_logs, tmp_path / "logs")
    shutil.copy(case_logs / "conn.log", directory / "other-sensor.log")
    run_cli("explain", directory, *options).assert_failure("several files")


def test_application_logs_are_not_reported_as_an_unknown_format(case_bundle):
    notes = run_cli("models", "show", case_bundle, "--json").parse_json()["notes"]
    (note,) = (note for note in notes if "dns.log" in note)
    assert note.startswith("Ignored (application records, which are not flows)")
