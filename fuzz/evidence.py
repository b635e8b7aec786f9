"""Fuzz archives, record logs and cloud flow logs: python -m fuzz.evidence -max_total_time=60

Every input must raise IdskitError, or be read into the tables that analyzers receive. Some are
also scored, with indicators that match most hosts, so that their values reach the reports.
"""

import gzip
import io
import json
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit", "idskit_loaders"]):
    from idskit.analysis.ingest import EvidenceReader
    from idskit.analysis.store import open_evidence_store
    from idskit.contracts.catalog import get_catalog
    from idskit.contracts.errors import IdskitError
    from idskit.contracts.loader import ReadOptions
    from idskit.contracts.progress import ignore_progress
    from idskit.flows.inputs.time_range import TimeRange
    from tests.support import run_cli

    get_catalog().get_loaders()

SCORING_INTERVAL = 8  # scoring takes several times as long as reading
INDICATORS = "192.0.2.0/24\n198.51.100.0/24\n203.0.113.0/24\nexample.com\n"
SAMPLES = {
    entry.name: entry.sample.path.read_bytes() for entry in get_catalog().list_entries("loader")
}
EVE_CONNECTION = {
    "timestamp": "2024-03-01T10:00:00.500000+0100",
    "flow_id": 7,
    "proto": "TCP",
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dest_ip": "192.0.2.1",
    "dest_port": 53,
}
EVE_RECORDS = (
    ("dns", {"type": "query", "id": 7, "rrname": "a.example.com", "rrtype": "A"}),
    ("dns", {"type": "answer", "rrname": "a.example.com", "grouped": {"A": ["192.0.2.9"]}}),
    ("dns", {"type": "response", "rcode": "NOERROR", "answers": [{"rdata": "192.0.2.9"}]}),
    ("dns", {"type": "request", "queries": [{"rrname": "b.example.com", "rrtype": "TXT"}]}),
    ("http", {"hostname": "example.com", "url": "/a", "http_method": "GET", "status": 200}),
    ("tls", {"sni": "example.com", "subject": "CN=a", "notafter": "2020-01-01T00:00:00"}),
)
SAMPLES["suricata-records"] = "".join(
    json.dumps({**EVE_CONNECTION, "event_type": event_type, event_type: fields}) + "\n"
    for event_type, fields in EVE_RECORDS
).encode()


def build_zip(content: bytes, compression: int) -> bytes:
    """Return a zip archive with one member."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.writestr(zipfile.ZipInfo("logs/conn.log"), content, compression)
    return buffer.getvalue()


def build_tar(content: bytes) -> bytes:
    """Return a tar archive with one member, without most of its padding."""
    member = tarfile.TarInfo("logs/conn.log")
    member.size = len(content)
    return member.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE + tarfile.BLOCKSIZE)


SEED_ARCHIVES = [
    *(build_zip(SAMPLES["zeek"], method) for method in (0, 8, 12, 14, 93)),
    build_tar(SAMPLES["zeek"]),
    gzip.compress(build_tar(SAMPLES["zeek"]), mtime=0),
    build_zip(build_tar(build_zip(SAMPLES["pcap"], zipfile.ZIP_STORED)), zipfile.ZIP_STORED),
]


def fuzz_evidence(data: bytes, path: Path) -> None:
    """Write `data` to `path`, and prepare it as `score` does for analyzers."""
    path.write_bytes(data)
    with suppress(IdskitError), open_evidence_store() as store:
        EvidenceReader(store, TimeRange()).read_inputs([str(path)], ReadOptions(), ignore_progress)
        if any(store.row_counts.values()):
            store.finalize_tables([], None)
            for partition in store.enrich_partitions():
                assert partition.flows["src"].null_count() == 0
    if len(data) % SCORING_INTERVAL == 0:
        (indicators_path := path.with_name("indicators.txt")).write_text(INDICATORS)
        run_cli("score", path, "--iocs", indicators_path, "--html", path.with_suffix(".html"))


if __name__ == "__main__":
    run_fuzzer(fuzz_evidence, [*SAMPLES.values(), *SEED_ARCHIVES])
