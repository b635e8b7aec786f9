"""A plain per-packet CICFlowMeter, written from docs/meters.md, as the oracle for random traffic.

It keeps every packet of every flow, and shares no code with the meter.
"""

import math
import struct
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import pairwise

SECOND = 1_000_000
FLAGS = dict(zip(("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"), range(8), strict=True))
FLAG_COLUMNS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWE", "ECE")
LEGACY_BUILDS = ("cicids2017", "cse-cic-ids2018")


@dataclass
class Packet:
    frame_number: int
    time: int
    src: bytes
    dst: bytes
    protocol: int = 0
    sport: int = 0
    dport: int = 0
    length: int = 0
    header_length: int = 0
    flags: frozenset = frozenset()
    window: int = 0
    sequence_numbers: bytes = b""
    icmp: tuple = (-1, -1)

    def get_endpoints(self, is_reversed=False):
        endpoints = (self.src, self.sport), (self.dst, self.dport)
        return endpoints[::-1] if is_reversed else endpoints


@dataclass
class Flow:
    endpoints: tuple
    id_endpoints: tuple
    packets: list
    connection_start: int
    earlier_packets: list = field(default_factory=list)  # of the connection, before a timeout
    state: str = "open"

    def is_forward(self, packet):
        return packet.src == self.endpoints[0][0]


def parse_frame(frame_number, time, frame, build):
    """Return the Ethernet `frame` as `build` reads it, or None."""
    offset = 12
    while frame[offset : offset + 2] == b"\x81\x00":
        offset += 4
    if frame[offset : offset + 2] != b"\x08\x00":
        return None
    data = frame[offset + 2 :]
    packet = Packet(frame_number, time, data[12:16], data[16:20])
    ip_length = int.from_bytes(data[2:4])
    if ip_length == 0 and build in ("cse-cic-ids2018", "v4"):
        return packet
    parse_transport(packet, data[: ip_length or None] if build != "cicids2017" else data, build)
    if build == "corrected" and not packet.protocol:
        if data[9] > 61 and data[9] not in (94, 103, 111, 118, 133, 137):
            return None
        packet.protocol = 2 if data[9] == 2 else 0
    return packet


def parse_transport(packet, data, build):
    protocol, body = data[9], data[(data[0] & 15) * 4 :]
    if int.from_bytes(data[6:8]) & 0x1FFF:
        return
    if protocol == 1 and build == "corrected":
        packet.protocol, packet.icmp = 1, (body[0], body[1])
    elif protocol == 1 and body[0] in (3, 12) and len(body) >= 28 and body[8] == 0x45:
        parse_transport(packet, body[8:], build)
    elif protocol == 4:
        parse_transport(packet, body, build)
    elif protocol == 6 and len(body) >= 20 and body[12] >> 4:
        packet.header_length = min((body[12] >> 4) * 4, len(body))
        packet.flags = frozenset(name for name, bit in FLAGS.items() if body[13] >> bit & 1)
        packet.window, packet.sequence_numbers = int.from_bytes(body[14:16]), body[4:12]
    elif protocol == 17 and len(body) >= 8:
        packet.header_length = 8
    elif protocol == 132 and build == "corrected" and len(body) >= 12:
        packet.header_length = 12
    if packet.header_length and not packet.protocol:
        packet.protocol, packet.length = protocol, len(body) - packet.header_length
        packet.sport, packet.dport = struct.unpack_from("!HH", body)


def meter_frames(frames, build):
    """Return the rows that `build` writes for (microseconds, frame) pairs, by first frame."""
    table, flows = {}, []
    for frame_number, (time, frame) in enumerate(frames, 1):
        if not (packet := parse_frame(frame_number, time, frame, build)):
            continue
        key = packet.get_endpoints(packet.src > packet.dst)
        key = (packet.protocol, *(key if build in LEGACY_BUILDS else sorted(key)))
        flow = table.get(key)
        if flow is None or is_split(flow, packet):
            table[key] = start_flow(packet, flow, build)
            flows.append(table[key])
        elif build == "corrected":
            add_corrected_packet(flow, packet)
        elif add_packet(flow, packet, build):
            del table[key]
    return [
        compute_row(flow, build) for flow in flows if len(flow.packets) > (build != "corrected")
    ]


def is_split(flow, packet):
    first = flow.packets[0]
    return packet.time - first.time > 120 * SECOND or (
        (flow.state == "closed" and "SYN" in packet.flags)
        or (packet.icmp[0] != first.icmp[0] and packet.icmp[1] != first.icmp[1])
    )


def start_flow(packet, previous, build):
    endpoints = packet.get_endpoints(build == "corrected" and {"SYN", "ACK"} <= packet.flags)
    flow = Flow(endpoints, previous.id_endpoints if previous else endpoints, [packet], packet.time)
    if previous and (
        build != "corrected"
        or (packet.protocol == 6 and not (previous.state == "closed" and "SYN" in packet.flags))
        or (packet.protocol == 17 and packet.time - previous.packets[-1].time <= 120 * SECOND)
    ):
        flow.endpoints, flow.connection_start = previous.endpoints, previous.connection_start
        flow.earlier_packets = previous.earlier_packets + previous.packets
    return flow


def add_packet(flow, packet, build):
    """Add `packet` to `flow` unless `build` discards it, and return whether the flow has ended."""
    has_fin = "FIN" in packet.flags
    if build == "v4" and has_fin and flow.is_forward(packet):
        if not any("FIN" in earlier.flags for earlier in flow.packets[1:]):
            flow.packets.append(packet)
        return False
    flow.packets.append(packet)
    return has_fin or (build == "v4" and "RST" in packet.flags)


def add_corrected_packet(flow, packet):
    flow.packets.append(packet)
    if "FIN" in packet.flags:
        fin_senders = {earlier.src for earlier in flow.packets if "FIN" in earlier.flags}
        if flow.state == "open":
            flow.state = "first FIN"
        elif flow.state == "first FIN" and len(fin_senders) == 2:
            flow.state = "second FIN"
    elif "RST" in packet.flags or ("ACK" in packet.flags and flow.state == "second FIN"):
        flow.state = "closed"


def summarize(values):
    mean = sum(values) / len(values) if values else 0
    variance = sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)
    return {
        "Mean": mean,
        "Std": math.sqrt(variance),
        "Max": max(values, default=0),
        "Min": min(values, default=0),
    }


def compute_gaps(packets):
    return [later.time - earlier.time for earlier, later in pairwise(packets)]


def count_flags(packets, flag):
    return sum(flag in packet.flags for packet in packets)


def divide(dividend, divisor, build):
    quotient = dividend / divisor if divisor else 0
    return quotient if build == "corrected" else int(quotient)


def compute_row(flow, build):
    packets, first, is_corrected = flow.packets, flow.packets[0], build == "corrected"
    labels = [
        "Fwd" if flow.is_forward(packet) or (packet is first and not is_corrected) else "Bwd"
        for packet in packets
    ]
    sides = {
        side: [packet for packet, label in zip(packets, labels, strict=True) if label == side]
        for side in ("Fwd", "Bwd")
    }
    duration, lengths = packets[-1].time - first.time, [packet.length for packet in packets]
    counted_lengths = lengths if is_corrected else [first.length, *lengths]
    statistics = summarize(counted_lengths)
    row = {
        "frame": first.frame_number,
        **format_identity(flow, build),
        "Flow Duration": duration,
        "Total Fwd Packets": len(sides["Fwd"]),
        "Total Backward Packets": len(sides["Bwd"]),
        "Down/Up Ratio": divide(len(sides["Bwd"]), len(sides["Fwd"]), build),
        **{f"Flow IAT {name}": value for name, value in summarize(compute_gaps(packets)).items()},
        **{f"{name} Packet Length": statistics[name] for name in ("Min", "Max")},
        **{f"Packet Length {name}": statistics[name] for name in ("Mean", "Std")},
        "Packet Length Variance": statistics["Std"] ** 2,
        "Average Packet Size": sum(counted_lengths) / len(packets),
        **compute_activity(packets, build),
        **compute_bulks(packets, labels, build),
        **compute_headers(flow, sides, build),
    }
    for unit, total in (("Bytes", sum(lengths)), ("Packets", len(packets))):
        undefined_rate = -1 if is_corrected else math.inf if total else math.nan
        row[f"Flow {unit}/s"] = total / (duration / SECOND) if duration else undefined_rate
    flags = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWR", "ECE")
    if build in LEGACY_BUILDS:
        flags = ("RST", "PSH", "ECE", "SYN", "ACK", "FIN", "URG", "CWR")
    for column, flag in zip(FLAG_COLUMNS, flags, strict=True):
        row[f"{column} Flag Count"] = count_flags(
            [first] if build in LEGACY_BUILDS else packets, flag
        )
    subflow_count = sum(gap > SECOND for gap in compute_gaps(packets))
    for side, members in sides.items():
        lengths, gaps = [packet.length for packet in members], compute_gaps(members)
        row |= {f"{side} Packet Length {key}": value for key, value in summarize(lengths).items()}
        row |= {f"{side} IAT {key}": value for key, value in summarize(gaps).items()}
        row[f"{side} IAT Total"], row[f"Total Length of {side} Packets"] = sum(gaps), sum(lengths)
        row[f"Avg {side} Segment Size"] = summarize(lengths)["Mean"]
        row[f"{side} Packets/s"] = len(members) / (duration / SECOND) if duration > 0 else 0
        row[f"{side} Header Length"] = sum(packet.header_length for packet in members)
        for unit, total in (("Packets", len(members)), ("Bytes", sum(lengths))):
            divisor = 1 if build in LEGACY_BUILDS else subflow_count
            row[f"Subflow {side} {unit}"] = divide(total, divisor, build)
        for flag in ("PSH", "URG", "RST") if is_corrected else ("PSH", "URG"):
            counted_packets = members if is_corrected else [first] * (side == "Fwd")
            row[f"{side} {flag} Flags"] = count_flags(counted_packets, flag)
    return row


def format_identity(flow, build):
    first, id_endpoints = flow.packets[0], flow.id_endpoints
    if build in LEGACY_BUILDS:
        id_endpoints = first.get_endpoints(
            struct.unpack("4b", first.src) > struct.unpack("4b", first.dst)
        )
    (id_src, id_sport), (id_dst, id_dport) = id_endpoints
    (src, sport), (dst, dport) = flow.endpoints
    id_parts = ip_address(id_src), ip_address(id_dst), id_sport, id_dport, first.protocol
    return {
        "Flow ID": "-".join(map(str, id_parts)),
        "Source IP": str(ip_address(src)),
        "Source Port": sport,
        "Destination IP": str(ip_address(dst)),
        "Destination Port": dport,
        "Protocol": first.protocol,
        "Timestamp": first.time,
    }


def compute_activity(packets, build):
    periods, active_start = {"Active": [], "Idle": []}, packets[0].time
    for earlier, later in pairwise(packets):
        is_ignored = build in LEGACY_BUILDS and "FIN" in later.flags
        if later.time - earlier.time > 5 * SECOND and not is_ignored:
            periods["Idle"].append(later.time - earlier.time)
            if earlier.time > active_start:
                periods["Active"].append(earlier.time - active_start)
            active_start = later.time
    return {
        f"{kind} {name}": value
        for kind, values in periods.items()
        for name, value in summarize(values).items()
    }


def compute_bulks(packets, labels, build):
    runs, current, last_time = {"Fwd": [], "Bwd": []}, {"Fwd": [], "Bwd": []}, {"Fwd": 0, "Bwd": 0}
    for packet, label in zip(packets, labels, strict=True):
        side = label if build == "corrected" else "Bwd"
        opposite_time = last_time["Fwd" if side == "Bwd" else "Bwd"]
        if current[side] and opposite_time > current[side][0].time:
            current[side] = []
        if packet.length and build not in LEGACY_BUILDS:
            if not current[side] or packet.time - last_time[side] > SECOND:
                current[side] = []
                runs[side].append(current[side])
            current[side].append(packet)
            last_time[side] = packet.time
    row = {}
    for side, side_runs in runs.items():
        bulks = [run for run in side_runs if len(run) >= 4]
        byte_count = sum(packet.length for bulk in bulks for packet in bulk)
        seconds = sum(bulk[-1].time - bulk[0].time for bulk in bulks) / SECOND
        row[f"{side} Avg Bytes/Bulk"] = divide(byte_count, len(bulks), build)
        row[f"{side} Avg Packets/Bulk"] = divide(sum(map(len, bulks)), len(bulks), build)
        row[f"{side} Avg Bulk Rate"] = divide(byte_count, seconds, build)
    return row


def compute_headers(flow, sides, build):
    first, forward, backward = flow.packets[0], sides["Fwd"], sides["Bwd"]
    if build != "corrected":
        absent, is_tcp = -1 if build in LEGACY_BUILDS else 0, first.protocol == 6
        return {
            "Init_Win_bytes_forward": first.window if is_tcp else absent,
            "Init_Win_bytes_backward": backward[-1].window if is_tcp and backward else absent,
            "act_data_pkt_fwd": sum(packet.length > 0 for packet in forward[1:]),
            "min_seg_size_forward": min(packet.header_length for packet in forward),
        }
    is_first_forward = flow.is_forward(first)
    min_header_length = min(p.header_length for p in (forward if is_first_forward else backward))
    segments, retransmissions = set(), {True: 0, False: 0}
    for index, packet in enumerate(flow.earlier_packets + flow.packets):
        segment = packet.src, packet.sequence_numbers, packet.length, packet.window
        if packet.protocol == 6 and index >= len(flow.earlier_packets):
            retransmissions[flow.is_forward(packet)] += segment in segments
        segments.add(segment)
    connection_time = flow.packets[-1].time - flow.connection_start
    return {
        "Init_Win_bytes_forward": first.window * is_first_forward,
        "Init_Win_bytes_backward": next((p.window for p in backward if p.window), 0),
        "act_data_pkt_fwd": sum(packet.length > 0 for packet in forward),
        "Bwd Act Data Pkts": sum(packet.length > 0 for packet in backward),
        "min_seg_size_forward": min_header_length * is_first_forward,
        "Bwd Seg Size Min": min_header_length * (not is_first_forward),
        "ICMP Type": first.icmp[0],
        "ICMP Code": first.icmp[1],
        "Fwd TCP Retrans. Count": retransmissions[True],
        "Bwd TCP Retrans. Count": retransmissions[False],
        "Total TCP Retrans. Count": sum(retransmissions.values()),
        "Total Connection Flow Time": connection_time * (first.protocol in (6, 17)),
    }
