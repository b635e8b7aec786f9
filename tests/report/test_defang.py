"""No name from the evidence can become a link."""

import shlex

import pytest

from idskit.report.defang import defang_command, defang_links, defang_names
from tests.report.support import add_beacon, score_to_text_and_html
from tests.traffic import Traffic


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("called www.163.com (10.0.0.1)", "called www[.]163[.]com (10.0.0.1)"),
        ("/go?to=HTTP://192.0.2.1/a", "/go?to=HTTP[:]//192.0.2.1/a"),
        ("mailto:a@evil.example.", "mailto[:]a@evil[.]example."),
        ("例え\u3002テスト and a.xn--p1ai", "例え[.]テスト and a[.]xn--p1ai"),
        ("every 3.4 min, 1.2 MB, T1071.004", "every 3.4 min, 1.2 MB, T1071.004"),
        ("2001:db8::1 and id.resp_p", "2001:db8::1 and id.resp_p"),
    ],
)
def test_names_are_defanged_once(text, expected):
    assert defang_names(text) == defang_names(expected) == expected


def test_file_names_lose_only_their_links():
    assert defang_links("logs/conn.log.gz") == "logs/conn.log.gz"
    assert defang_links("www.evil.test/a@evil.test.log") == "www[.]evil.test/a[@]evil.test.log"


@pytest.mark.parametrize("path", ["www.evil.test.pcap", "a b/http://x", "WWW.x", "a@evil.test"])
def test_defanged_command_has_the_same_words_and_no_link(path):
    command = defang_command(shlex.join(["idskit", path]))
    assert shlex.split(command) == ["idskit", path]
    assert defang_links(command) == command


def test_neither_report_has_a_name_in_linkable_form(tmp_path):
    traffic = Traffic()
    add_beacon(traffic, "www.implant.test")
    for output in score_to_text_and_html(tmp_path, traffic.write_logs(tmp_path / "www.x.test")):
        assert "www[.]implant[.]test" in output
        assert "implant.test" not in output
        assert "www." not in output
        assert "://" not in output
