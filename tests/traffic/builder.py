"""A builder of connections and of the protocol records that belong to them."""

import math
import random
import re
import string
from http import HTTPStatus
from pathlib import Path

from . import zeek
from .values import draw_token

BROWSER_AGENT = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/141.0.0.0"
_PRIVATE_ADDRESS = re.compile(r"10\.|192\.168\.|172\.(1[6-9]|2\d|3[01])\.")
_HEADER_SIZES = {"tcp": 52, "udp": 28, "icmp": 28}
_QUERY_TYPES = {"A": 1, "CNAME": 5, "NULL": 10, "PTR": 12, "MX": 15, "TXT": 16, "AAAA": 28}
_RESPONSE_CODES = {"NOERROR": 0, "SERVFAIL": 2, "NXDOMAIN": 3}
_KEY_FIELDS = ("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto")
# conn_state: history, originator packets and responder packets of an attempt without payload.
_PROBES = {"S0": ("S", 1, 0), "REJ": ("Sr", 1, 1), "RSTO": ("ShR", 2, 1), "SH": ("F", 1, 0)}


class Traffic:
    """Zeek records by log name, in `records`. `seed` determines uids, source ports and latency.

    The methods that add a connection return its record, and pass `options` to `add_connection`.
    """

    def __init__(self, seed=0):
        self.records = {log: [] for log in zeek.SCHEMAS}
        self._rng = random.Random(f"traffic {seed}")

    def add_connection(
        self,
        time,
        src,
        dst,
        port,
        sent=0,
        received=0,
        duration=None,
        *,
        proto="tcp",
        service=None,
        state=None,
        history=None,
        packets=None,
        src_port=None,
    ):
        """Add a connection with `sent` and `received` payload bytes, by default a complete one.

        `packets` is (originator, responder). For ICMP, `src_port` is the type.
        """
        sent_count, received_count = math.ceil(sent / 1400), math.ceil(received / 1400)
        if proto == "tcp":
            defaults = "SF", "ShADadFf" if received else "ShADaFf"
            packets = packets or (
                4 + sent_count + received_count // 2,
                3 + received_count + sent_count // 2,
            )
        else:
            defaults = ("SF", "Dd") if received else ("S0", "D")
            packets = packets or (max(1, sent_count), received_count)
        if proto == "icmp":
            defaults = "OTH", None
        if duration is None:
            duration = self._rng.uniform(0.02, 0.3) + (sent + received) / 5e6
        is_single_packet = sum(packets) == 1  # Zeek leaves duration and byte counts unset
        record = {
            "ts": round(float(time), 6),
            "uid": "C" + draw_token(self._rng, 17, string.ascii_letters + string.digits),
            "id.orig_h": src,
            "id.orig_p": self._rng.randrange(32768, 61000) if src_port is None else src_port,
            "id.resp_h": dst,
            "id.resp_p": port,
            "proto": proto,
            "service": service,
            "duration": None if is_single_packet else round(float(duration), 6),
            "orig_bytes": None if is_single_packet else sent,
            "resp_bytes": None if is_single_packet else received,
            "conn_state": state or defaults[0],
            "local_orig": bool(_PRIVATE_ADDRESS.match(src)),
            "local_resp": bool(_PRIVATE_ADDRESS.match(dst)),
            "missed_bytes": 0,
            "history": history or defaults[1],
            "orig_pkts": packets[0],
            "orig_ip_bytes": sent + packets[0] * _HEADER_SIZES[proto],
            "resp_pkts": packets[1],
            "resp_ip_bytes": received + packets[1] * _HEADER_SIZES[proto],
        }
        self.records["conn"].append(record)
        return record

    def add_record(self, log, connection, **fields):
        """Add a record to `log` with the time, uid and 5-tuple of `connection`."""
        self.records[log].append({name: connection[name] for name in _KEY_FIELDS} | fields)

    def add_probe(self, time, src, dst, port, state="S0", **options):
        """Add a TCP attempt: unanswered (S0), refused (REJ), half-open (RSTO) or a FIN (SH)."""
        history, *packets = _PROBES[state]
        duration = self._rng.uniform(0.0002, 0.03)
        options = {
            "state": state,
            "history": history,
            "packets": packets,
            "duration": duration,
        } | options
        return self.add_connection(time, src, dst, port, **options)

    def add_timeout(self, time, src, dst, port):
        """Add an unanswered connect(). Zeek's 5 s attempt timer splits off the last SYN."""
        first = self.add_probe(time, src, dst, port, packets=(3, 0), duration=3.01)
        self.add_probe(time + 7.02, src, dst, port, src_port=first["id.orig_p"])
        return first

    def add_ping(self, time, src, dst, count=1, size=56, is_answered=True, duration=None):
        reply_count = count * is_answered
        return self.add_connection(
            time,
            src,
            dst,
            0,
            count * size,
            reply_count * size,
            duration,
            proto="icmp",
            src_port=8,
            packets=(count, reply_count),
        )

    def add_dns(
        self,
        time,
        src,
        dst,
        query,
        answers=(),
        qtype="A",
        rcode="NOERROR",
        *,
        port=53,
        connection=None,
        **options,
    ):
        """Add a query, as a new flow or appended to `connection`. `rcode=None` is no response."""
        sent, is_answered = len(query) + 18, rcode is not None
        answer_size = sum(16 if qtype == "A" else 12 + len(answer) for answer in answers)
        received = sent + (answer_size or 64) if is_answered else 0
        rtt = round(self._rng.uniform(0.001, 0.06), 6)
        if connection is None:
            connection = self.add_connection(
                time, src, dst, port, sent, received, rtt, proto="udp", service="dns", **options
            )
        else:
            connection["duration"] = round(time + rtt - connection["ts"], 6)
            for side, size in (("orig", sent), ("resp", received)):
                connection[f"{side}_bytes"] += size
                connection[f"{side}_ip_bytes"] += size + 28
                connection[f"{side}_pkts"] += 1
        self.add_record(
            "dns",
            connection,
            ts=round(float(time), 6),
            trans_id=self._rng.randrange(65536),
            rtt=rtt if answers else None,
            query=query.lower(),
            qclass=1,
            qclass_name="C_INTERNET",
            qtype=_QUERY_TYPES[qtype],
            qtype_name=qtype,
            rcode=_RESPONSE_CODES.get(rcode),
            rcode_name=rcode,
            AA=False,
            TC=False,
            RD=True,
            RA=is_answered,
            Z=0,
            answers=list(answers) or None,
            TTLs=[60.0] * len(answers) or None,
            rejected=False,
        )
        return connection

    def add_http(
        self,
        time,
        src,
        dst,
        host,
        uri="/",
        sent=0,
        received=0,
        *,
        port=80,
        method="GET",
        status=200,
        agent=BROWSER_AGENT,
        username=None,
        offsets=(0,),
        **options,
    ):
        """Add a connection with one request at each of `offsets` (seconds), of these body sizes."""
        count = len(offsets)
        request_size, response_size = sent + 110 + len(host + uri + agent), received + 180
        options.setdefault("service", "http")
        if count > 1:
            options.setdefault("duration", offsets[-1] + 0.2)
            options.setdefault(
                "packets",
                [4 + count * (2 + size // 1400) for size in (request_size, response_size)],
            )
        connection = self.add_connection(
            time, src, dst, port, count * request_size, count * response_size, **options
        )
        is_tunnel = method == "CONNECT"
        for depth, offset in enumerate(offsets, 1):
            self.add_record(
                "http",
                connection,
                ts=round(time + offset + 0.01, 6),
                trans_depth=depth,
                method=method,
                host=host,
                uri=uri,
                version="1.1",
                user_agent=agent,
                request_body_len=0 if is_tunnel else sent,
                response_body_len=0 if is_tunnel else received,
                status_code=status,
                status_msg=HTTPStatus(status).phrase,
                username=username,
                proxied=["PROXY-CONNECTION -> keep-alive"] if is_tunnel else None,
            )
        return connection

    def add_tls(
        self, time, src, dst, name, sent=0, received=0, duration=None, *, port=443, **options
    ):
        """Add a TLS connection to server `name` (or None). The handshake adds to both sizes."""
        connection = self.add_connection(
            time, src, dst, port, sent + 640, received + 3900, duration, service="ssl", **options
        )
        self.add_record(
            "ssl",
            connection,
            version="TLSv13",
            cipher="TLS_AES_128_GCM_SHA256",
            server_name=name,
            resumed=False,
            established=True,
        )
        return connection

    def add_ssh(
        self,
        time,
        src,
        dst,
        sent=0,
        received=0,
        duration=None,
        *,
        port=22,
        attempts=1,
        success=True,
        client="SSH-2.0-OpenSSH_9.6",
        **options,
    ):
        """Add an SSH connection. Key exchange and each attempt add to both sizes."""
        options.setdefault(
            "packets", (11 + 2 * attempts + sent // 700, 11 + attempts + received // 700)
        )
        sent, received = sent + 1250 + 84 * attempts, received + 1700 + 52 * attempts
        connection = self.add_connection(
            time, src, dst, port, sent, received, duration, service="ssh", **options
        )
        self.add_record(
            "ssh",
            connection,
            version=2,
            auth_success=success,
            auth_attempts=attempts,
            client=client,
            server="SSH-2.0-OpenSSH_9.2p1",
        )
        return connection

    def write_logs(self, output_directory, log_format="tsv", conn_only=False):
        """Write each log that has records, in time order, and return `output_directory`."""
        write_log = {"tsv": zeek.write_tsv, "json": zeek.write_json}[log_format]
        output_directory = Path(output_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for log, records in self.records.items():
            if log == "conn" or (records and not conn_only):
                write_log(
                    output_directory / f"{log}.log",
                    log,
                    sorted(records, key=lambda record: record["ts"]),
                )
        return output_directory
