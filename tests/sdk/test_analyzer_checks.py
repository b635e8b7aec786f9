"""Each analyzer check detects a defective analyzer, and `run_analyzer` reads rows and files."""

import itertools
import re
import threading
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from pydantic import PrivateAttr

from idskit.contracts.catalog import get_catalog
from idskit.sdk import InputError, SettingError
from idskit.sdk.analyzers import Analyzer, Behavior
from idskit.sdk.checks import assert_conforms, check, run_analyzer
from idskit.sdk.checks.synthetic_evidence import build_synthetic_evidence
from tests.support import write_input_file

COUNTER = itertools.count()  # global state, which makes an analyzer nondeterministic


class BusyAnalyzer(Analyzer):
    behavior = Behavior("busy host", ("T1071.001",), "{source} has {flow_count:,} flows")

    min_flow_count: int = 2

    def detect_findings(self, evidence):
        rows = getattr(evidence, self.table)
        counts = rows.group_by(self.partition_key).agg(flow_count=pl.len())
        counts = counts.filter(pl.col("flow_count") >= self.min_flow_count)
        return counts.with_columns(score=pl.col("flow_count"))


def register_class(analyzer_class):
    """Make `analyzer_class` importable, as pickle requires, and return an instance."""
    analyzer_class.__qualname__ = f"Analyzer{next(COUNTER)}"
    globals()[analyzer_class.__qualname__] = analyzer_class
    return analyzer_class()


def build_analyzer(**members):
    return register_class(type("Variant", (BusyAnalyzer,), {"__module__": __name__} | members))


def build_modifying_analyzer(modify_findings, **members):
    """Return an analyzer whose result is `modify_findings(findings, evidence)`."""

    def detect_findings(self, evidence):
        return modify_findings(BusyAnalyzer.detect_findings(self, evidence), evidence)

    return build_analyzer(detect_findings=detect_findings, **members)


def build_column_analyzer(**columns):
    return build_modifying_analyzer(lambda findings, _: findings.with_columns(**columns))


def build_joining_analyzer(measurement, **members):
    def add_measurement(findings, evidence):
        return findings.join(evidence.flows.group_by("src").agg(value=measurement), "src")

    return build_modifying_analyzer(add_measurement, **members)


def build_dropping_analyzer(table):
    def drop_column(findings, evidence):
        getattr(evidence, table).drop_in_place("dport")
        return findings

    return build_modifying_analyzer(drop_column)


class NoBehaviorAnalyzer(Analyzer):
    def detect_findings(self, evidence):
        return evidence.flows


class LockingAnalyzer(BusyAnalyzer):
    _lock = PrivateAttr(default_factory=threading.Lock)


# Case -> (analyzer, the checks that fail, text in the reason of the first).
CHECK_CASES = {
    "no behavior": (NoBehaviorAnalyzer(), "declaration", "must be a Behavior"),
    "uppercase kind": (build_analyzer(behavior=Behavior("Busy")), "declaration", "lowercase"),
    "technique": (build_analyzer(behavior=Behavior("a", ("T12",))), "declaration", "ATT&CK"),
    "technique string": (build_analyzer(behavior=Behavior("a", "T1046")), "declaration", "tuple"),
    "malformed template": (
        build_analyzer(behavior=Behavior("a", (), "{source")),
        "declaration",
        "malformed",
    ),
    "table": (build_analyzer(table="tls"), "declaration", "table has 'tls'"),
    "key": (build_analyzer(partition_key="dport"), "declaration", "partition_key has"),
    "field": (build_analyzer(required_fields=("uri",)), "declaration", "required_fields has 'uri'"),
    "alternative": (build_analyzer(alternative_tables=("smb",)), "declaration", "'smb'"),
    "no activity key": (build_analyzer(activity_key=()), "declaration", "activity_key"),
    "span": (build_analyzer(min_span_seconds=-1), "declaration", "min_span_seconds"),
    "exception": (build_modifying_analyzer(lambda *_: 1 / 0), "runs", "ZeroDivisionError"),
    "list": (build_modifying_analyzer(lambda *_: []), "runs", "got list"),
    "no score": (
        build_modifying_analyzer(lambda findings, _: findings.drop("score")),
        "runs",
        "score",
    ),
    "undeclared column by destination": (
        build_modifying_analyzer(lambda _, evidence: evidence.flows["dport"], partition_key="dst"),
        "runs",
        "dport",
    ),
    "NaN score": (build_column_analyzer(score=float("nan")), "findings fields", "finite"),
    "null host": (build_column_analyzer(src=None), "findings fields", "src or dst"),
    "null activity": (build_analyzer(activity_key=("domain",)), "findings fields", "one incident"),
    "no rows": (build_column_analyzer(dport=7), "findings fields", "dport=7 selects no row"),
    "empty time range": (
        build_column_analyzer(until=datetime(2001, 1, 1, tzinfo=UTC)),
        "findings",
        "selects no row",
    ),
    "unknown measurement": (
        build_analyzer(behavior=Behavior("a", (), "{flow_cont}")),
        "template fields",
        "'flow_cont'",
    ),
    "unknown measurement without findings": (
        build_modifying_analyzer(
            lambda findings, _: findings.clear(), behavior=Behavior("a", (), "{flow_cont}")
        ),
        "template",
        "'flow_cont'",
    ),
    "format specification": (
        build_analyzer(behavior=Behavior("a", (), "{source:,}")),
        "template fields",
        "ValueError",
    ),
    "indexes empty rows": (
        build_modifying_analyzer(lambda findings, _: (findings.row(0), findings)[1]),
        "empty",
        "Every table was empty",
    ),
    "null measurement": (
        build_joining_analyzer(pl.max("bytes"), behavior=Behavior("a", (), "{value}")),
        "fields",
        "required_fields",
    ),
    "state": (
        build_modifying_analyzer(lambda findings, _: findings.with_columns(call=next(COUNTER))),
        "repeat order partitions pickle",
        "Two calls",
    ),
    "first row": (build_joining_analyzer(pl.first("row")), "order", "order of rows"),
    "global statistic": (
        build_column_analyzer(share=pl.col("flow_count") / pl.sum("flow_count")),
        "partitions",
        "share a partition",
    ),
    "lock": (LockingAnalyzer(), "pickle", "cannot pickle"),
    "modifies a table": (build_dropping_analyzer("dns"), "inputs", "evidence.dns"),
    "modifies channels": (build_dropping_analyzer("channels"), "inputs", "evidence.channels"),
}


@pytest.mark.parametrize("case", CHECK_CASES)
def test_check_detects_defective_analyzer(case):
    analyzer, expected_checks, expected_reason = CHECK_CASES[case]
    failures = [outcome for outcome in check(analyzer) if outcome.status == "failed"]
    assert [outcome.check for outcome in failures] == expected_checks.split(), failures
    assert expected_reason in failures[0].reason


@pytest.mark.parametrize(
    "members", [{}, {"table": "dns"}, {"partition_key": "dst", "activity_key": ("dst",)}]
)
def test_valid_analyzer_conforms(members):
    assert_conforms(build_analyzer(**members))


def test_lazy_error_omits_the_query_plan_and_the_location_in_polars():
    analyzer = build_modifying_analyzer(lambda findings, _: findings.lazy().select("absent"))
    assert check(analyzer)[1].reason == (
        'ColumnNotFoundError: unable to find column "absent"; '
        'valid columns: ["src", "flow_count", "score"].'
    )


@pytest.mark.filterwarnings("ignore:Field name")
def test_annotated_class_attribute_is_rejected():
    class AnnotatedAnalyzer(BusyAnalyzer):
        table: str = "dns"

    assert "Remove the annotation" in check(AnnotatedAnalyzer())[0].reason


def test_every_check_is_documented_and_has_a_failing_case():
    page = (Path(__file__).parents[2] / "docs" / "writing-analyzers.md").read_text()
    table = page[page.index("## Conformance checks") : page.index("## Reference")]
    names = [outcome.check for outcome in check(BusyAnalyzer())]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == names
    assert {checks.split()[0] for _, checks, _ in CHECK_CASES.values()} == set(names)


def test_synthetic_evidence_gives_every_builtin_a_finding():
    """Otherwise the checks on findings would pass without testing anything."""
    for entry in get_catalog().list_entries("analyzer"):
        findings = entry.load_class()().detect_findings(build_synthetic_evidence())
        assert len(findings.lazy().collect()), entry.name


def test_run_analyzer_enriches_rows_and_sorts_findings_by_score():
    def select_flows(self, evidence):
        columns = ("src", "dport", "name", "is_src_internal", "is_failed")
        return evidence.flows.select(*columns, score="dport")

    connection = {"src": "192.0.2.1", "sport": 50_000, "dst": "198.51.100.2", "dport": 443}
    reply = {"src": "198.51.100.3", "sport": 53, "dst": "10.0.0.1", "dport": 40_000}
    findings = run_analyzer(
        build_analyzer(detect_findings=select_flows),
        internal_networks=["192.0.2.0/24"],
        flows=[reply, connection | {"start": 10, "protocol": 17, "dst_packets": 0}],
        tls=[connection | {"start": datetime.fromtimestamp(10, UTC), "server_name": "A.example"}],
    )
    assert findings.drop("score").rows() == [
        ("192.0.2.1", 443, "a.example", True, True),
        ("10.0.0.1", 53, None, True, None),
    ]


def test_run_analyzer_keeps_required_fields_by_destination():
    analyzer = build_analyzer(partition_key="dst", required_fields=("duration",))
    flows = [{"src": "10.0.0.2", "dst": "10.0.0.9", "duration": 1.0}] * 2
    assert run_analyzer(analyzer, flows=flows)["flow_count"].to_list() == [2]


def test_run_analyzer_combines_files_and_rows_by_destination(tmp_path):
    header = "IPV4_SRC_ADDR,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS"
    path = write_input_file(tmp_path, f"{header}\n10.0.0.1,10.0.0.9,80,6,900,5,900,5\n")
    analyzer = build_analyzer(partition_key="dst")
    findings = run_analyzer(analyzer, path, flows=[{"src": "10.0.0.2", "dst": "10.0.0.9"}])
    assert findings.select("dst", "flow_count").rows() == [("10.0.0.9", 2)]


@pytest.mark.parametrize(
    ("tables", "error_type", "message"),
    [
        ({"flows": [{"src": "10.0.0.1", "dst": "10.0.0.2"}]}, InputError, "lack the field dport"),
        ({"flows": [{"src": "10.0.0.1"}]}, InputError, "Row 1 of flows needs src and dst"),
        ({"flows": [{"dprot": 1}]}, SettingError, "dprot"),
        ({"flow": []}, SettingError, "flows"),
    ],
)
def test_run_analyzer_rejects_unusable_rows(tables, error_type, message):
    with pytest.raises(error_type, match=message):
        run_analyzer(build_analyzer(required_fields=("dport",)), **tables)
