"""The terminal report, the HTML report and the API result of `score` with analyzers."""

import hashlib
import html
import random
import re
import shutil
import sys
from datetime import datetime
from html.parser import HTMLParser

import pytest
from rich.console import Console

import idskit
from idskit.analysis.weights import SIGNAL_DESCRIPTIONS
from idskit.report.measurements import list_measurement_rows
from tests.analysis.support import CLIENT, CONTROLLER, START
from tests.report.support import (
    CONTEXT,
    SERVER,
    add_beacon,
    add_port_scan,
    extract_html_text,
    score_to_text_and_html,
    score_to_unwrapped_texts,
)
from tests.support import run_cli, run_subprocess
from tests.traffic import ATTACKS, BENIGN, Traffic

HOSTILE_NAMES = {
    "markup": "<a href=//x.test>[link=//x.test][red]x</a><script>.test",
    "escapes": "\x1b]8;;//x.test\x07\x1b[5m\x9b\u202e\u200f.test",
    "line_breaks": "x\nno lead\r\u2028.test",
    "long": "a" * 240 + ".long.test",
}


def list_section_titles(text):
    return re.findall(r"\n\n([A-Z]\w+)", text)


def list_html_tags(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    return tags


@pytest.fixture(scope="module")
def attack_logs(tmp_path_factory):
    traffic = Traffic()
    add_beacon(traffic, "updates.implant.test")
    add_port_scan(traffic, "10.20.1.99", CONTEXT.server, 2000)
    traffic.add_connection(CONTEXT.start, CONTEXT.client, "224.0.0.251", 5353, 80, proto="udp")
    return traffic.write_logs(tmp_path_factory.mktemp("attacks"))


@pytest.fixture(scope="module")
def benign_logs(tmp_path_factory):
    traffic = Traffic()
    BENIGN["browsing"](traffic, random.Random(0), CONTEXT)
    return traffic.write_logs(tmp_path_factory.mktemp("benign"), conn_only=True)


def test_terminal_report_starts_with_the_result_and_fits_80_columns(attack_logs):
    text = run_subprocess("score", attack_logs).assert_success().stdout
    assert re.match(r"2 leads: \d (high|medium).* in 2,121 flows over 2 h\.\n", text)
    assert list_section_titles(text) == ["Affected", "Timeline", "Leads", "Coverage", "Chain"]
    for line in text.splitlines():
        assert line == line.rstrip()
        assert len(line) <= 80 or str(attack_logs) in line  # a command's path is never broken


def test_reports_give_each_lead_in_rank_order_with_its_evidence(attack_logs, tmp_path):
    leads = run_cli("score", attack_logs, "--json").parse_json()["incidents"]
    assert {lead["kind"] for lead in leads} == {"beacon", "port scan"}
    for text in score_to_unwrapped_texts(tmp_path, attack_logs):
        assert text.index(leads[0]["id"]) < text.index(leads[1]["id"])
        for lead in leads:
            signals = [SIGNAL_DESCRIPTIONS[name] for name in lead["signals"]]
            for expected in (lead["filter"], *lead["techniques"], *signals):
                assert expected in text
            for expected in (lead["description"], lead["allow_rule"]):
                assert expected in text.replace("[.]", ".")
        for expected in (
            "Names updates[.]implant[.]test",
            "T1071 Application Layer Protocol",
            "period 1 min",
            "Raised by no common service uses the port",
            "Excluded flows 1 multicast or broadcast",
            "dns-tunnel, generated-domains: the evidence has no DNS records",
            "120 TLS records",
            hashlib.sha256((attack_logs / "ssl.log").read_bytes()).hexdigest(),
        ):
            assert expected in text
        assert "None" not in text
        assert "Drift" not in text


def test_report_without_a_lead_states_what_was_not_examined(benign_logs, tmp_path):
    for text in score_to_unwrapped_texts(tmp_path, benign_logs):
        assert re.search(r"No lead in [\d,]+ flows over .* Examined for: .*port scan", text)
        assert re.search(r"Not examined for: [a-z, ]*generated domains", text)
        assert "does not show that the traffic is benign" in text
        assert "too little" not in text
        assert "clean" not in text.lower()


def test_insufficient_evidence_is_stated_first(tmp_path):
    traffic = Traffic()
    for offset in (0, 30):
        traffic.add_connection(CONTEXT.start + offset, CONTEXT.client, SERVER, 443, 300, 900)
    for text in score_to_unwrapped_texts(tmp_path, traffic.write_logs(tmp_path / "logs")):
        assert text.split("What happened ")[-1].startswith(
            "The evidence is too little to rule anything out. No lead in 2 flows over 30 s."
        )
        assert re.search(r"Limited beacon, [^:]*: the evidence covers 30 s", text)


def test_unreadable_input_is_the_first_warning(tmp_path):
    traffic = Traffic()
    add_port_scan(traffic, CONTEXT.client, CONTEXT.server, 500)
    BENIGN["one_direction"](traffic, random.Random(0), CONTEXT)
    logs = traffic.write_logs(tmp_path / "logs")
    (logs / "wiped.log").write_bytes(bytes(99))
    for text in score_to_unwrapped_texts(tmp_path, logs):
        indices = [text.index(phrase) for phrase in ("Ignored (", "only one direction", "Timeline")]
        assert indices == sorted(indices)


def test_coverage_distinguishes_inferred_from_declared_networks(tmp_path):
    traffic = Traffic()
    for index in range(40):
        server = f"198.{20 + index}.100.9"
        traffic.add_connection(CONTEXT.start + index, "192.0.2.7", server, 443, 300, 900)
    log = traffic.write_logs(tmp_path / "logs")
    for text in score_to_unwrapped_texts(tmp_path, log):
        assert "inferred from the traffic: 192.0.2.7/32" in text
    for text in score_to_unwrapped_texts(tmp_path, log, "--internal", "192.0.2.0/24"):
        assert "declared with --internal: 192.0.2.0/24" in text
        assert "inferred from" not in text


def test_baseline_appears_in_coverage_and_chain_of_custody(attack_logs, benign_logs, tmp_path):
    sha256 = hashlib.sha256((benign_logs / "conn.log").read_bytes()).hexdigest()
    for text in score_to_unwrapped_texts(tmp_path, attack_logs, "--baseline", benign_logs):
        assert re.search(r"Baseline [\d,]+ flows in ", text)
        assert SIGNAL_DESCRIPTIONS["new_since_baseline"] in text
        assert sha256 in text


@pytest.mark.parametrize("name", HOSTILE_NAMES.values(), ids=HOSTILE_NAMES)
def test_untrusted_names_and_paths_are_escaped(name, tmp_path):
    traffic = Traffic()
    add_beacon(traffic, name)
    logs = traffic.write_logs(tmp_path / "<b>[blink]\x1b[2J\u202e\nForged", "json")
    text, page = score_to_text_and_html(tmp_path, logs)
    result = idskit.score(logs)
    assert result.leads["names"].tolist() == [[name]]

    console = Console(force_terminal=True, width=200, color_system="standard")
    with console.capture() as capture:
        console.print(result)
    styled_text = re.sub(r"\x1b\[[\d;]*m", "", capture.get())
    for output in (text, styled_text, page):
        assert output.replace("\n", "").isprintable()
        assert not re.search(r"(?m)^\s*(no lead|Forged)", output)
        assert "a" * 65 not in output
    assert "b" not in (tags := list_html_tags(page))
    assert tags.count("a") == page.count(' href="#incident-')
    assert tags.count("script") == 1
    expected = "aaa.long.test" if len(name) > 64 else ascii(name)[1:-1]
    for output in (styled_text, html.unescape(page)):
        assert expected in output.replace("[.]", ".")


def test_model_and_analyzers_share_one_list(synthetic_logs, office_bundle, tmp_path):
    arguments = (synthetic_logs[1], "--model", office_bundle, "--analyzers", "all")
    text, page = score_to_text_and_html(tmp_path, *arguments)
    titles = [title for title in list_section_titles(text) if title != "Low"]
    assert titles[:6] == ["Affected", "Timeline", "Leads", "Coverage", "Compatibility", "Drift"]
    for output in (" ".join(text.split()), extract_html_text(page)):
        assert output.startswith("4 leads") or "What happened 4 leads" in output
        assert "Model 1,500 alerts of class flood, confidence" in output
        assert "False alarms expect about" in output
        assert hashlib.sha256(office_bundle.read_bytes()).hexdigest() in output


def test_reports_without_a_model_import_no_model_library(attack_logs, tmp_path):
    script = (
        "import atexit, sys; from idskit.cli.app import main\n"
        "atexit.register(lambda: print({'onnxruntime', 'pandas'} & sys.modules.keys())); main()"
    )
    result = run_subprocess(
        "score", attack_logs, "--html", tmp_path / "r.html", command=[sys.executable, "-c", script]
    )
    assert result.assert_success().stdout.splitlines()[-1] == "set()"


def test_measurements_have_readable_units():
    measurements = {
        "period": 202.3,
        "interval": 0.02,
        "jitter": 0.028,
        "query_count": 3279,
        "server_count": 1,
        "uploaded_bytes": 2.5e6,
        "has_varied_sizes": True,
        "path": "/login\n" + "a" * 500,
        "activity_count": 1,
    }
    text = ", ".join(f"{row.title} {row.value}" for row in list_measurement_rows(measurements, []))
    assert text.startswith(
        "period 3.4 min, interval 20 ms, jitter 2.8%, queries 3,279, servers 1, "
        "uploaded bytes 2.5 MB, has varied sizes yes, path /login\\naaa"
    )
    assert len(text) < 230


def test_api_result_tabulates_leads_alerts_and_timeline(attack_logs):
    result = idskit.score(attack_logs)
    assert result.model is None
    assert result.leads["id"].tolist() == [lead.id for lead in result.report.leads]
    assert list(result.leads) == list(result.incidents)
    assert result.alerts["verdict"].value_counts().to_dict() == {"port scan": 2000, "beacon": 120}
    assert result.timeline[["flows", "alerts"]].sum().tolist() == [2121, 2120]
    assert result.drift.empty
    assert result.per_class.empty


def test_api_result_without_a_lead_has_empty_tables_with_columns(benign_logs):
    result = idskit.score(benign_logs)
    assert (len(result.leads), len(result.alerts)) == (0, 0)
    assert {"id", "severity", "description"} <= set(result.leads)
    assert {"src", "verdict"} <= set(result.alerts)


def test_dns_log_alone_is_counted_in_records(tmp_path):
    traffic = Traffic()
    scenario = next(scenario for name, scenario in ATTACKS.items() if "dns" in name)
    scenario(traffic, random.Random(0), CONTEXT)
    log = traffic.write_logs(tmp_path / "logs") / "dns.log"
    for text in score_to_unwrapped_texts(tmp_path, log):
        assert re.search(r"1 lead: 1 \w+, in [\d,]+ DNS records", text)
    assert set(idskit.score(log).alerts["verdict"]) == {"dns tunnel"}


def test_headline_period_covers_a_long_lead(tmp_path):
    traffic = Traffic()
    traffic.add_connection(START, CLIENT, CONTROLLER, 4444, 9000, 3000, 11_000)
    traffic.add_connection(START + 60, CLIENT, SERVER, 443, 200, 80)
    result = run_cli("score", traffic.write_logs(tmp_path / "logs"))
    assert "in 2 flows over 3.1 h." in result.stdout


def test_time_range_of_records_without_flows(tmp_path):
    traffic = Traffic()
    for offset in (0, 60):
        traffic.add_dns(START + offset, CLIENT, SERVER, "example.com")
    logs = traffic.write_logs(tmp_path / "logs")
    archive = shutil.make_archive(tmp_path / "case", "zip", logs, "dns.log")
    (file,) = run_cli("inspect", archive, "--json").parse_json()["files"]
    times = [datetime.fromisoformat(file[key]).timestamp() for key in ("first", "last")]
    assert (times, file["archives"][0]["path"]) == ([START, START + 60], archive)
    run_cli("score", logs / "dns.log", "--since", START + 61).assert_failure(
        "all 2 records are outside"
    )
    assert "Features" not in run_cli("inspect", archive).assert_success().stdout
