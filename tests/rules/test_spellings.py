"""Rule files as people type and save them give the same rules, or an error with the cause."""

from dataclasses import replace

import pytest

from idskit.alerts.rules.label_clause import quote_class_name
from idskit.alerts.rules.rule_file import read_rule_file
from idskit.contracts.errors import SettingError
from tests.rules.support import read_rule_labels
from tests.support import write_input_file

RULE = "from 10.0.0.1 to 10.0.0.2 port 80-90 as port scan"


def read_rule(directory, text, encoding="utf-8"):
    path = write_input_file(directory, text.encode(encoding), "x.rules")
    (rule,) = read_rule_file(path, "--label-rules", "", lambda _: None, None).rules
    return replace(rule, line_number=0, text="")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"\r\n\r\n{RULE}\r\n", "utf-16"),
        (f'"{RULE}",,\r\n', "utf-8-sig"),
        ('"10.0.0.1 -> 10.0.0.2 port 80-90 as ""port scan"""', "utf-8"),
        ("FROM 10.0.0.1, TO 10.0.0.2 and ports 80-90,AS: 'port scan'", "utf-8"),
        ("\u201c10.0.0.1\u201d \u2192 10.0.0.2 80\u201390 as \u201cport scan\u201d", "utf-8"),
        ("from\xa010.0.0.1\u200b to 10.0.0.2\tport 80-90 as port scan", "utf-8"),
    ],
)
def test_typography_does_not_change_a_rule(tmp_path, text, encoding):
    assert read_rule(tmp_path, text, encoding) == read_rule(tmp_path, RULE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-02 14:30:00 +01:00", "2026-01-02 13:30"),
        ("2026-01-02 14:30 -0500", "2026-01-02 19:30"),
        ("2026-01-02 14:30 UTC+1", "2026-01-02 13:30"),
        ('"2026-01-02, 9:30 GMT"', "2026-01-02 09:30"),
        ("2026/1/2 2:30 PM", "2026-01-02 14:30"),
        ("2026-01-02 12:30 a.m. Z", "2026-01-02 00:30"),
        ("2026-01-02 12:30 pm", "2026-01-02 12:30"),
        ("2026-01-02+01:00", "2026-01-01 23:00"),
        ("2026.1.2 UTC", "2026-01-02 00:00"),
    ],
)
def test_time_with_the_year_first_is_parsed(tmp_path, text, expected):
    rule = read_rule(tmp_path, f"since {text} port 22 as x")
    assert (str(rule.period.since), rule.patterns) == (
        f"{expected}:00+00:00",
        [{"dport": (22, 22)}],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port 80 as beacon since 2026-01-02", "since 2026-01-02 follows the class"),
        ("port 80 as beacon by analyzer beacon from 10.0.0.1", "from 10.0.0.1 follows the class"),
        ("port 80 as beacon to example.com", "to example.com follows the class"),
        ("port 80 as beacon port 81 as scan", "port 81 follows the class"),
        ("port 80 as drive by download", "the class in quotes"),
        ("port 80 as beacon // confirmed", "comment after #"),
        ("from 10.0.0.1, 10.0.0.2 as x", "with `or`"),
        ("to 10.0.0.1 and 10.0.0.2 as x", "with `or`"),
        ("port 80,443 as x", "with `or`"),
        ("since 2026-01-02 1430 as x", "a time or a port"),
        ("since 2026-01-02 14:30 CET as x", "14:30 cet is not a valid time"),
        ("since 2026-01-02 14:30 PM as x", "not a valid time"),
        ("since 02/01/2026 as x", "not a valid time"),
        ("p\0o\0r\0t\0", "control character U.0000"),
    ],
)
def test_ambiguous_rule_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(SettingError, match=f"line 1.*{message}"):
        read_rule(tmp_path, text)


@pytest.mark.parametrize("name", ["drive by download", "C2 to 10.0.0.1", "DoS as a service", "a"])
def test_exported_class_name_is_read_back(tmp_path, name):
    rule = read_rule(tmp_path, f"port 80 as {quote_class_name(name)} by model m@1")
    assert (rule.class_name, rule.origin) == (name, "model m@1")


@pytest.mark.parametrize("name", ["bening", "Benign (backup)", "false positive", "unlabled"])
def test_variant_of_benign_is_not_an_attack_class(case_logs, tmp_path, name):
    rules = write_input_file(tmp_path, f"port 22 as non-benign\nremaining as {name}", "x.rules")
    with pytest.raises(SettingError, match=r"line 2: .* would be learned as an attack class"):
        read_rule_labels(case_logs / "conn.log", rules)
