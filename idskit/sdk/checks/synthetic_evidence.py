"""Seeded evidence for the analyzer checks: ordinary traffic, and one of each common attack."""

import random
from collections import defaultdict
from functools import cache
from string import ascii_lowercase
from typing import Any

from idskit.analysis.store import open_evidence_store
from idskit.contracts.evidence import Evidence
from idskit.flows.records.common import PROTOCOLS, TCP_FLAGS
from idskit.flows.records.dns import QUERY_TYPES, RESPONSE_CODES
from idskit.sdk.checks.evidence import add_input_rows

SEED = 7
FIRST_START_SECONDS = 1_709_542_800  # 2024-03-04 09:00 UTC
SPAN_SECONDS = 7200
INTERNAL_NETWORK, RESOLVER, SERVER = "10.0.0.0/8", "10.0.0.53", "10.0.0.80"
UDP, ICMP = PROTOCOLS["udp"], PROTOCOLS["icmp"]
SESSION: dict[str, Any] = {
    "protocol": PROTOCOLS["tcp"],
    "tcp_flags": TCP_FLAGS["S"] | TCP_FLAGS["F"],
    "duration": 0.5,
    "src_packets": 8,
    "dst_packets": 8,
    "src_payload_bytes": 600,
    "dst_payload_bytes": 900,
}
UNANSWERED = SESSION | {
    "tcp_flags": TCP_FLAGS["S"],
    "duration": 0,
    "src_packets": 1,
    "dst_packets": 0,
    "src_payload_bytes": 0,
    "dst_payload_bytes": 0,
}
DATAGRAM = SESSION | {"protocol": UDP, "tcp_flags": 0, "src_packets": 1, "dst_packets": 1}


class _TrafficGenerator:
    """Accumulates the rows of each table. `seconds` counts from `FIRST_START_SECONDS`."""

    def __init__(self) -> None:
        self.random = random.Random(SEED)
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_flow(
        self, seconds: float, src: str, dst: str, dport: int, base: Any = SESSION, **fields: Any
    ) -> dict[str, Any]:
        """Add a flow with the fields of `base` and `fields`, and return its connection."""
        flow = {"sport": self.random.randrange(32_768, 61_000), **base, **fields}
        for side in ("src", "dst"):
            header_bytes = (52 if flow["tcp_flags"] else 28) * flow[f"{side}_packets"]
            flow[f"{side}_ip_bytes"] = flow[f"{side}_payload_bytes"] + header_bytes
        connection = {
            "id": f"c{len(self.tables['flows'])}",
            "start": FIRST_START_SECONDS + seconds,
            "src": src,
            "sport": flow["sport"],
            "dst": dst,
            "dport": dport,
            "protocol": flow["protocol"],
        }
        self.tables["flows"].append(flow | connection)
        return connection

    def add_record(self, table: str, connection: dict[str, Any], **fields: Any) -> None:
        self.tables[table].append(connection | fields)

    def add_lookup(
        self, seconds: float, src: str, name: str, answer: str | None, query_type: str = "A"
    ) -> None:
        sizes = {"src_payload_bytes": 18 + len(name), "dst_payload_bytes": 60 + len(name)}
        self.add_record(
            "dns",
            self.add_flow(seconds, src, RESOLVER, 53, DATAGRAM | sizes, service="dns"),
            transaction_id=self.random.randrange(2**16),
            query=name,
            query_type=QUERY_TYPES[query_type],
            response_code=RESPONSE_CODES["NOERROR" if answer else "NXDOMAIN"],
            answers=[answer] if answer else [],
        )

    def add_request(self, connection: dict[str, Any], host: str, **fields: Any) -> None:
        request = {"method": "GET", "uri": "/", "request_bytes": 0, "status_code": 200}
        self.add_record("http", connection, host=host, user_agent="Mozilla/5.0", **request | fields)

    def generate_label(self, length: int) -> str:
        return "".join(self.random.choices(ascii_lowercase + "234567", k=length))

    def add_browsing(self) -> None:
        for index in range(150):
            seconds, site = self.random.uniform(0, SPAN_SECONDS), self.random.randrange(1, 25)
            src, dst = f"10.0.1.{1 + index % 12}", f"198.51.100.{site}"
            name = f"www.example-site{site}.com" if site % 4 else "www.wikipedia.org"
            fields: dict[str, Any] = {
                "duration": self.random.expovariate(0.2),
                "src_payload_bytes": self.random.randrange(300, 3000),
                "dst_payload_bytes": self.random.randrange(1000, 90_000),
                "dst_packets": 70,
            }
            self.add_lookup(seconds, src, name, dst)
            if site % 3:
                connection = self.add_flow(seconds, src, dst, 443, service="ssl", **fields)
                self.add_record(
                    "tls", connection, server_name=name, is_certificate_invalid=site == 1
                )
            else:
                connection = self.add_flow(seconds, src, dst, 80, service="http", **fields)
                self.add_request(connection, name, uri=f"/page/{index}")

    def add_control_channels(self) -> None:
        session = self.add_flow(100, "10.0.2.3", "203.0.113.3", 80, duration=3000, service="http")
        for index in range(60):
            seconds = 100 + 50 * index + self.random.uniform(0, 2)
            self.add_flow(seconds, "10.0.2.1", "203.0.113.1", 8443)
            self.add_flow(seconds, "10.0.2.2", f"203.0.113.{10 + index % 5}", 443)
            request = session | {"start": FIRST_START_SECONDS + seconds}
            self.add_request(request, "example-panel.net", uri="/tasks")
            self.add_record("transmissions", request)
        self.add_flow(200, "10.0.2.4", "203.0.113.4", 4444, duration=5000)
        upload = SESSION | {"src_payload_bytes": 80e6, "src_packets": 56_000, "dst_packets": 9000}
        self.add_flow(300, "10.0.2.5", "203.0.113.5", 443, upload, duration=90)

    def add_scans_and_logins(self) -> None:
        for index in range(40):
            seconds = 1000 + 2 * index + self.random.random()
            self.add_flow(seconds, "10.0.3.1", SERVER, 20 + index, UNANSWERED)
            self.add_flow(seconds, "10.0.3.2", f"10.0.9.{1 + index}", 445, UNANSWERED)
            login = self.add_flow(seconds, "203.0.113.20", SERVER, 22, service="ssh")
            self.add_record("ssh", login, attempt_count=3, is_authenticated=False)
            form = self.add_flow(seconds, "203.0.113.21", SERVER, 80, service="http")
            post = {"method": "POST", "uri": "/login", "request_bytes": 30 + index % 7}
            self.add_request(form, "example-shop.net", status_code=401, **post)
            self.add_flow(seconds, "10.0.3.3", f"10.0.8.{1 + index}", 3389, duration=70)
            self.add_flow(seconds, "10.0.3.4", f"192.0.2.{1 + index}", 25, service="smtp")

    def add_floods(self) -> None:
        reply = DATAGRAM | {"src_packets": 0, "src_payload_bytes": 0}
        for index in range(350):
            seconds, peer = 2001 + index / 100, f"2001:db8:1::{1 + index:x}"
            self.add_flow(seconds, peer, "2001:db8:2::80", 443, UNANSWERED)
            if index < 120:
                self.add_flow(seconds, "10.0.4.1", f"192.0.2.{100 + index}", 123, reply)
                self.add_flow(
                    seconds, "203.0.113.30", SERVER, 8080, duration=100, dst_payload_bytes=0
                )
        burst = UNANSWERED | {"protocol": UDP, "tcp_flags": 0, "src_packets": 90_000}
        self.add_flow(2500, "203.0.113.31", SERVER, 9, burst, duration=20, src_payload_bytes=4e7)

    def add_tunnels(self) -> None:
        echo = DATAGRAM | {"protocol": ICMP, "icmp": 8 * 256, "sport": 0}
        for index in range(120):
            seconds, size = 3000 + 3 * index + self.random.random(), self.random.randrange(200, 900)
            self.add_flow(seconds, "10.0.5.1", "203.0.113.40", 53, DATAGRAM, src_payload_bytes=200)
            if index < 40:
                self.add_flow(seconds, "10.0.5.2", "203.0.113.41", 0, echo, src_payload_bytes=size)
                name = f"{self.generate_label(50)}.example-tunnel.net"
                self.add_lookup(seconds, "10.0.5.3", name, "ok", "TXT")
                self.add_lookup(seconds, "10.0.5.4", f"{self.generate_label(16)}.com", None)


@cache
def build_synthetic_evidence() -> Evidence:
    """Return the evidence as one partition. It is shared, so pass analyzers a copy."""
    generator = _TrafficGenerator()
    generator.add_browsing()
    generator.add_control_channels()
    generator.add_scans_and_logins()
    generator.add_floods()
    generator.add_tunnels()
    with open_evidence_store() as store:
        add_input_rows(store, generator.tables, 0)
        store.finalize_tables([INTERNAL_NETWORK], None)
        (evidence,) = store.enrich_partitions()
    return evidence
