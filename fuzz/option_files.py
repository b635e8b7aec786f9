"""Fuzz the files that options name: python -m fuzz.option_files -max_total_time=60

The first input byte selects the parser: indicators, an allow list, label rules, a plan or a display
filter. The rest is the file, which the parser must accept or reject with IdskitError.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import atheris
import polars as pl

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit", "idskit_loaders"]):
    import idskit
    from idskit.alerts.allowlist import AllowlistMatcher
    from idskit.analysis.indicators.files import read_indicator_files
    from idskit.analysis.labeling import FlowLabeler
    from idskit.contracts.errors import IdskitError
    from idskit.contracts.loader import ReadOptions
    from idskit.flows.records.labels import LabelNormalizer
    from idskit_loaders.pcap.loader import PcapLoader
    from tests.loaders.pcap.captures import build_mixed_pcapng, create_source

FLOWS = pl.DataFrame(
    {
        "src": "10.0.0.9",
        "sport": 40000,
        "dst": "2001:db8::1",
        "dport": 22,
        "protocol": 6,
        "start": datetime(2026, 1, 2, tzinfo=UTC),
        "name": "a.example.com",
        "is_failed": True,
    }
)
SEED_LIST = """# feed
192.0.2.1
198.51.100.0/24, scanner
203.0.113.5 - 203.0.113.9
[2001:db8::1]:443
0.0.0.0 bad.example.com
hxxps://evil[.]example.net:8443/a?b=1
||ads.example.org^
b\u00fccher.example.com|80
"""
SEED_CSV = 'type,indicator,port\nip,192.0.2.1,443\ndomain,"bad.example.com",\nmd5,0123,\n'
SEED_MISP = {
    "Event": {
        "Attribute": [{"type": "ip-dst|port", "value": "192.0.2.1|443", "to_ids": True}],
        "Object": [{"Attribute": [{"type": "domain", "value": "bad.example.com", "to_ids": "1"}]}],
    }
}
SEED_STIX_INDICATOR = {
    "type": "indicator",
    "id": "indicator--1",
    "valid_until": "2030-01-01T00:00:00Z",
    "pattern": "[network-traffic:dst_ref.value = '192.0.2.1' AND network-traffic:dst_port = 443]"
    " OR [domain-name:value IN ('a.example.com', 'b.example.com')]",
}
SEED_CONDITIONS = (
    "from 10.0.0.9 to 10.0.1.0/24 or 2001:db8::/32 tcp port 22 or 8000-8080",
    "10.0.0.9 -> [2001:db8::1]:53 udp since 2026-01-02T14:30+01:00 until 2026-01-03",
    "protocol 47 since 1700000000",
    "to example[.]com or domain %61%20b",
)
SEED_PLAN = """seeds = [0, 1]
folds = 2
task = "binary"
metrics = ["accuracy"]
settings = { split.validation = 0.2 }
[[data]]
name = "a"
files = "in*"
with = ["x"]
[[models]]
recipe = "default"
false_alarms = 0.01
claims = { accuracy = 0.9 }
sweep = { model.rounds = [5, 10] }
ablations = { b = { novelty.share = 0.25 } }
"""
SEED_FILTER = (
    "frame.time_epoch >= 1700000000.5 and ( ip.src in {10.0.0.1, 10.0.0.2} or ipv6.addr == ::1 ) "
    "and not tcp.dstport in {1..9, 80} and udp or ip.flags.mf == 1 or ipv6.fraghdr.nxt > 6"
)


def parse_indicators(path: Path) -> None:
    read_indicator_files([path])


def parse_allowlist(path: Path) -> None:
    matcher = AllowlistMatcher(path)
    matcher.match_rules(FLOWS)
    matcher.match_kind_rules(FLOWS, pl.Series(["port scan"]))


def parse_label_rules(path: Path) -> None:
    FlowLabeler(path, [], ReadOptions(), LabelNormalizer())


def parse_plan(path: Path) -> None:
    """Validate the plan. It is also the data, which is rejected before any training."""
    idskit.experiment(path, [path], path.with_name("results"))


def parse_display_filter(path: Path) -> None:
    table = PcapLoader().open(create_source(build_mixed_pcapng()), ReadOptions())
    list(table.read_packets(path.read_text(errors="replace")))


SEEDS_BY_PARSER = {
    parse_indicators: [
        *(SEED_LIST, SEED_CSV, json.dumps(SEED_MISP)),
        json.dumps({"type": "bundle", "objects": [SEED_STIX_INDICATOR]}),
    ],
    parse_allowlist: [*SEED_CONDITIONS, "port scan from 10.0.0.9 # a\nincident 3fa2b1c4d5e6"],
    parse_label_rules: [f"{text} as a by b\nremaining as benign" for text in SEED_CONDITIONS[:3]],
    parse_plan: [SEED_PLAN],
    parse_display_filter: [SEED_FILTER],
}
SEEDS = [
    bytes([index]) + text.encode()
    for index, texts in enumerate(SEEDS_BY_PARSER.values())
    for text in texts
]


def fuzz_option_file(data: bytes, path: Path) -> None:
    """Write `data[1:]` to `path`, and call the parser that `data[0]` selects."""
    if data:
        path.write_bytes(data[1:])
        with suppress(IdskitError):
            list(SEEDS_BY_PARSER)[data[0] % len(SEEDS_BY_PARSER)](path)


if __name__ == "__main__":
    run_fuzzer(fuzz_option_file, SEEDS)
