"""Third-party analyzers through the CLI: listing, settings and isolation of their failures."""

import pytest

from idskit.contracts.catalog import get_catalog
from tests.plugins.installation import prepend_sys_path, write_dist_info
from tests.support import run_cli, write_input_file

PLUGIN_SOURCE = """
import sys
import polars as pl
from idskit.sdk import Component, hookimpl
from idskit.sdk.analyzers import Analyzer, Behavior

IDSKIT_API = 1

class Busy(Analyzer):
    behavior = Behavior("busy host", (), "{source} has {flow_count} flows")
    min_flow_count: int = 10

    def detect_findings(self, evidence):
        counts = evidence.flows.group_by("src").agg(flow_count=pl.len())
        return counts.filter(pl.col("flow_count") >= self.min_flow_count).with_columns(score=6)

@hookimpl
def register_analyzers():
    return [Component("busy", f"{__name__}:Busy", "Hosts with many flows")]

detect_findings = Busy.detect_findings
"""
SCAN_LOG = "IPV4_SRC_ADDR,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS\n"
SCAN_LOG += "".join(f"10.0.0.1,10.0.0.2,{port},6,44,1,0,0\n" for port in range(1, 41))


def build_result_source(expression):
    return f"Busy.detect_findings = lambda self, evidence: {expression}"


def build_template_source(template):
    return f"Busy.behavior = Behavior('busy host', (), {template!r})"


# Case -> (code appended to the plugin to break it, expected text in the reason).
BROKEN_ANALYZERS = {
    "exception": (build_result_source("1 / 0"), "by zero (acme_busy.py, line 23)."),
    "exit": (build_result_source("sys.exit(4)"), "sys.exit(4)"),
    "lazy error": (build_result_source("evidence.flows.lazy().select('absent')"), "absent"),
    "selector in the template": (build_template_source("{src}"), "use {source}"),
    "None": (build_result_source("None"), "NoneType"),
    "list": (build_result_source("[{'src': '10.0.0.1', 'score': 6}]"), ""),
    "no score": (build_result_source("evidence.flows.select('src')"), "score"),
    "text score": (build_result_source("evidence.flows.select('src', score='src')"), "score"),
    "unknown measurement": (build_template_source("{flow_cont}"), "flow_cont"),
    "malformed template": (build_template_source("{source"), ""),
    "format specification": (build_template_source("{source:,}"), ""),
    "null measurement": (
        build_result_source("detect_findings(self, evidence).with_columns(flow_count=None)"),
        "flow_count",
    ),
    "no behavior": ("del Busy.behavior", "behavior"),
    "unknown table": ("Busy.table = 'smb'", "smb"),
    "unknown key": ("Busy.partition_key = 'dport'", "dport"),
    "required setting": ("class Busy(Busy):\n    limit: int", "--set busy.limit=VALUE"),
    "string for a tuple": ("Busy.required_fields = ('dport')", "comma: ('dport',)"),
    "unknown field": ("Busy.required_fields = ('port',)", "required_fields has 'port'"),
    "text span": ("Busy.min_span_seconds = '1h'", "min_span_seconds"),
    "list of measurements": ("Busy.threshold_measurements = ['min_flow_count']", "a dict"),
    "unknown activity column": ("Busy.activity_key = ('src', 'uri')", "activity_key has 'uri'"),
    "list of hosts": (
        build_result_source("evidence.flows.group_by('src').agg('dst', score=pl.len())"),
        "dst must hold one String value",
    ),
    "no matching row": (
        build_result_source("detect_findings(self, evidence).with_columns(dport=99)"),
        "src=10.0.0.1, dport=99 selects no row of flows",
    ),
}


@pytest.fixture
def run_with_plugin(tmp_path):
    def run_command(*arguments, extra_source=""):
        write_input_file(site_directory, f"{PLUGIN_SOURCE}\n{extra_source}\n", "acme_busy.py")
        with prepend_sys_path(site_directory):
            return run_cli(*arguments)

    (site_directory := tmp_path / "site").mkdir()
    write_dist_info(site_directory, "acme", {"acme": "acme_busy"})
    return run_command


def test_analyzers_are_listed_with_their_settings(run_with_plugin):
    output = run_with_plugin("plugins", "list").get_unwrapped_stdout()
    assert "Analyzers from acme 1.0 busy Hosts with many flows min_flow_count=10" in output
    assert "port-scan Probes of many ports of a host min_port_count=" in output


@pytest.mark.parametrize(
    ("min_flow_count", "expected"), [(40, ["Busy host: 10.0.0.1 has 40 flows"]), (41, [])]
)
def test_score_applies_an_analyzers_settings(run_with_plugin, tmp_path, min_flow_count, expected):
    path, setting = write_input_file(tmp_path, SCAN_LOG), f"busy.min_flow_count={min_flow_count}"
    result = run_with_plugin("score", path, "--analyzers", "busy", "--set", setting, "--json")
    assert [incident["description"] for incident in result.parse_json()["incidents"]] == expected


def score_with_result(run_with_plugin, tmp_path, expression):
    """Return the report of `busy`, whose result is `expression` of its usual `findings`."""
    source = build_result_source(
        f"(lambda findings: {expression})(detect_findings(self, evidence))"
    )
    arguments = ("score", write_input_file(tmp_path, SCAN_LOG), "--analyzers", "busy", "--json")
    return run_with_plugin(*arguments, extra_source=source).parse_json()


def test_durations_become_seconds_and_an_infinite_score_is_clipped(run_with_plugin, tmp_path):
    columns = "period=pl.duration(seconds=90), duration=pl.duration(hours=1), score=float('inf')"
    report = score_with_result(run_with_plugin, tmp_path, f"findings.with_columns({columns})")
    (incident,) = report["incidents"]
    measurements = incident["measurements"]
    assert (measurements["period"], measurements["duration"], incident["score"]) == (90, 3600, 10)


def test_findings_without_traffic_are_counted_and_the_rest_reported(run_with_plugin, tmp_path):
    expression = "pl.concat(findings.with_columns(dport=port) for port in (1, 99))"
    report = score_with_result(run_with_plugin, tmp_path, expression)
    assert [incident["flows"] for incident in report["incidents"]] == [1]
    (coverage,) = report["analysis"]["analyzers"]
    assert coverage["status"] == "limited"
    assert "1 of 2" in coverage["reason"]


@pytest.mark.parametrize(
    "declaration",
    ["required_fields = ('channel', 'is_proxied')", "table, Busy.weighs_destination = 'dns', True"],
)
def test_analyzer_by_destination_reads_records_and_derived_fields(
    run_with_plugin, tmp_path, declaration
):
    expression = "getattr(evidence, self.table).select('dst', flow_count=1, score=6).unique()"
    source = f"Busy.partition_key = 'dst'\nBusy.{declaration}\n{build_result_source(expression)}"
    dns_path = get_catalog().get_entry("loader", "zeek-dns").sample.path
    arguments = ("score", write_input_file(tmp_path, SCAN_LOG), dns_path, "--analyzers", "busy")
    report = run_with_plugin(*arguments, "--json", extra_source=source).parse_json()
    assert [incident["kind"] for incident in report["incidents"]] == ["busy host"]


def test_name_with_uppercase_letters_can_be_selected(run_with_plugin, tmp_path):
    source = "Component = lambda _, *values, create=Component: create('BusyHosts', *values)"
    arguments = ("score", write_input_file(tmp_path, SCAN_LOG), "--analyzers", "BusyHosts")
    assert run_with_plugin(*arguments, "--json", extra_source=source).parse_json()["incidents"]


def test_import_error_names_the_line(run_with_plugin):
    result = run_with_plugin("plugins", "list", "--json", extra_source="undefined_name")
    assert "is not defined) (acme_busy.py, line 23)" in result.stdout


@pytest.mark.parametrize(
    "case",
    BROKEN_ANALYZERS,
)
def test_broken_analyzer_is_reported_and_stops_no_other(run_with_plugin, tmp_path, case):
    source, expected_reason = BROKEN_ANALYZERS[case]
    path = write_input_file(tmp_path, SCAN_LOG)
    report = run_with_plugin("score", path, "--json", extra_source=source).parse_json()
    assert [incident["kind"] for incident in report["incidents"]] == ["port scan"]
    (failure,) = (item for item in report["analysis"]["analyzers"] if item["status"] == "failed")
    assert failure["name"] == "busy"
    assert failure["reason"].startswith("acme: the analyzer busy")
    assert expected_reason in failure["reason"]
    assert failure["reason"] in report["notes"]
    assert not report["analysis"]["is_sufficient"]
