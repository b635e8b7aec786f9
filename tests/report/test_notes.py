"""`--title` and `--notes`."""

import pytest

import idskit
from idskit.workflows.scoring.analyst_notes import MAX_NOTES_BYTES
from tests.report.support import CONTEXT, add_port_scan, score_to_text_and_html
from tests.support import run_cli, write_input_file
from tests.traffic import Traffic

NOTES = "Zoë's <b>[red]laptop\r\n\r\nIsolated at 14:00.\r\n"


@pytest.fixture
def logs(tmp_path):
    traffic = Traffic()
    add_port_scan(traffic, CONTEXT.client, CONTEXT.server, 50)
    return traffic.write_logs(tmp_path / "logs")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_title_and_notes_are_literal_text(encoding, logs, tmp_path):
    notes = write_input_file(tmp_path, NOTES.encode(encoding), "notes.txt")
    text, page = score_to_text_and_html(tmp_path, logs, "--title", "Case <7>", "--notes", notes)
    assert text.startswith("Case <7>\n1 lead")
    assert "  Zoë's <b>[red]laptop\n\n  Isolated at 14:00.\n" in text
    assert "<title>Case &lt;7&gt;</title>" in page
    assert "Zoë&#39;s &lt;b&gt;[red]laptop\n\nIsolated at 14:00.</p>" in page


def test_api_takes_title_and_notes(logs, tmp_path):
    notes = write_input_file(tmp_path, "Isolated.\n", "notes.txt")
    report = idskit.score(logs, title="Case 7", notes=notes).report
    assert (report.title, report.analyst_notes) == ("Case 7", "Isolated.")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"Zo\xeb's", "not valid UTF-8 at byte 2"),
        (b"PK\x03\x04\x00", "binary file"),
        (b"a" * (MAX_NOTES_BYTES + 1), "exceed 1,000,000 bytes"),
        (None, "No such file"),
    ],
    ids=["latin-1", "binary", "oversized", "missing"],
)
def test_unreadable_notes_are_refused_before_any_output(content, phrase, logs, tmp_path):
    notes, output = tmp_path / "notes.txt", tmp_path / "r.html"
    if content:
        notes.write_bytes(content)
    run_cli("score", logs, "--notes", notes, "--html", output).assert_failure(str(notes), phrase)
    assert not output.exists()


def test_report_cannot_overwrite_the_notes(logs, tmp_path):
    notes = write_input_file(tmp_path, "Isolated.\n", "notes.txt")
    run_cli("score", logs, "--notes", notes, "--html", notes).assert_failure("also an input")
