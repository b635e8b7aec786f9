"""Fuzz the text readers: python -m fuzz.reader -max_total_time=60 -rss_limit_mb=2000

Every input must raise IdskitError, or give the same records at two block sizes, with every row
either returned or skipped.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import atheris
import polars as pl

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit", "idskit_loaders"]):
    from idskit.contracts.catalog import get_catalog
    from idskit.contracts.errors import IdskitError
    from tests.support import read_flows

    get_catalog().get_loaders()

SEED_TABLES = (
    "IPV4_SRC_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_PKTS,Label,Attack\n"
    '10.0.0.1,80,6,1000.5,3,2,0,Benign\n10.0.0.2,53,17,"70",1,0,1,"DoS, slow"\n',
    "ts,uid,id.orig_h,id.resp_p,proto,duration,conn_state,history,orig_pkts,resp_pkts\n"
    "1700000000.5,C1,10.0.0.1,80,tcp,0.5,SF,ShF,3,2\n1700000001,C2,::1,53,udp,-,S0,D,1,0\n",
    "StartTime,Dur,Proto,SrcAddr,Sport,Dport,State,TotPkts,TotBytes,SrcPkts,SrcBytes\n"
    "2024/03/01 10:00:00.5,1.5,tcp,10.0.0.1,0x50,http,S_RA,2,120,1,60\n"
    "13/03/2024 1:00 PM,0,udp,10.0.0.1,5,53,INT,1,70,1,70\n",
    "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
    "2024-03-01 10:00:00,1.5,6,10.0.0.1,4000,10.0.0.2,80,6,693,1\n"
    "2024-03-01 10:00:01,0.5,6,10.0.0.2,80,10.0.0.1,4000,4,500,1\n",
    "Flow Duration,Flow IAT Mean,Flow IAT Max,Total Fwd Packets,Fwd Packets/s,"
    "ACK Flag Count,Label\n2,1,1,4,2,0,BENIGN\n1000000,5,9,1,1,3,Bot\n",
)
SEED_EVE_EVENT = {
    "event_type": "flow",
    "src_ip": "0000:0000::0001",
    "dest_ip": "10.0.0.2",
    "dest_port": 80,
    "proto": "TCP",
    "flow": {"pkts_toserver": 2, "bytes_toserver": 120, "start": "2024-03-01T10:00:00.5+0100"},
    "tcp": {"tcp_flags": "1b"},
}


def generate_seed_inputs() -> Iterator[str]:
    """Yield the seed records in several delimited and JSON variants."""
    for table in SEED_TABLES:
        records = pl.read_csv(table.encode()).to_dicts()
        yield from (table, table * 2, table.replace(",", "\t"), table.partition("\n")[2])
        yield table.replace(",", ";").replace(".5", ",5").replace("\n", "\r\n")
        yield from ("\n".join(map(json.dumps, records)), json.dumps(records, indent=1))
    yield from (
        f"{prefix}{json.dumps(SEED_EVE_EVENT)}\n" * 2 for prefix in ("", "Mar  1 10:00:00 gw s: ")
    )
    yield json.dumps([SEED_EVE_EVENT, SEED_EVE_EVENT])


def read_comparable_result(path: Path, view: str, **options: int) -> object:
    """Return the records, skipped rows and label counts of `path`, or None on IdskitError."""
    try:
        frame, read_stats = read_flows(path, view, **options)
    except IdskitError:
        return None
    skipped_rows = [row for skips in read_stats.skipped_by_cause.values() for row in skips.rows]
    row_numbers = [*(frame["#row"] if len(frame) else []), *skipped_rows]
    assert len(row_numbers) == len(set(row_numbers))
    assert set(row_numbers) <= set(range(1, read_stats.rows + read_stats.skipped + 1))
    # In Polars, the rounding of a division depends on the batch length, and timestamp parsing is
    # more lenient in a batch with valid timestamps. So compare as Float32, without timestamps.
    values = frame.drop(pl.selectors.datetime()).cast({pl.Float64: pl.Float32})
    return len(frame) and values.write_csv(), read_stats.skipped_by_cause, read_stats.labels


def fuzz_reader(data: bytes, path: Path) -> None:
    """Write `data` to `path`, and check that the result is independent of the block size."""
    path.write_bytes(data)
    view = "common" if len(data) % 2 else "native"
    assert read_comparable_result(path, view) == read_comparable_result(
        path, view, block_bytes=1 + len(data) // 2
    )


if __name__ == "__main__":
    run_fuzzer(fuzz_reader, map(str.encode, generate_seed_inputs()))
