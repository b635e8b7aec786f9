"""Builders that put an IP packet behind each supported link header, or into each tunnel."""

import struct

from tests.loaders.pcap.captures import (
    START_TIMESTAMP,
    build_enhanced_block,
    build_ethernet,
    build_interface_block,
    build_ip,
    build_section_block,
)

ENDPOINTS = ("203.0.113.1", "203.0.113.2")
MPLS_LABEL = b"\0\1\1\x40"
VXLAN_HEADER = b"\x08\0\0\0\0\0\x2a\0"


def get_ether_type(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def get_ppp_protocol(packet):
    return b"\0\x21" if packet[0] >> 4 == 4 else b"\0\x57"


def build_datagram(dport, payload, sport=50000):
    return 17, struct.pack("!4H", sport, dport, 8 + len(payload), 0) + payload


def build_vxlan(packet, port=4789, endpoints=ENDPOINTS):
    return build_ip(build_datagram(port, VXLAN_HEADER + build_ethernet(packet)), *endpoints)


def build_wlan(packet, frame_control=b"\x08\x01", header_tail=b""):
    snap_header = b"\xaa\xaa\3\0\0\0" + get_ether_type(packet)
    return frame_control + bytes(2) + b"\2" * 18 + bytes(2) + header_tail + snap_header + packet


def build_nflog(packet, byte_order):
    attributes = ((1, b"\x08\0\1\0"), (10, b"drop\0"), (9, packet))
    return bytes([2 if packet[0] >> 4 == 4 else 10, 0, 0, 0]) + b"".join(
        struct.pack(f"{byte_order}HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in attributes
    )


def build_link_frames(packet):
    """Return (link type, frame) by name. tshark decodes those whose name lacks an asterisk."""
    ether_type, ppp, frame = (
        get_ether_type(packet),
        get_ppp_protocol(packet),
        build_ethernet(packet),
    )
    family = 2 if packet[0] >> 4 == 4 else 24
    wlan, radiotap = build_wlan(packet), b"\0\0\x09\0\2\0\0\0"  # the last needs a flags byte
    pppoe = b"\x11\0\0\1" + struct.pack("!H", len(packet) + 1) + ppp[1:] + packet
    subframe = b"\2" * 12 + struct.pack("!H", len(packet) + 8)
    ethernet_payloads = {
        "VN-Tag": (0x8926, bytes(4) + ether_type + packet),
        "E-Tag": (0x893F, bytes(6) + ether_type + packet),
        "Cisco metadata": (0x8909, b"\1\1\0\1\0\7" + ether_type + packet),
        "HSR": (0x892F, struct.pack("!HH", len(packet) + 6, 1) + ether_type + packet),
        "PBB": (0x88E7, bytes(4) + frame),
        "TRILL": (0x22F3, b"\0\x20\0\1\0\2" + frame),
        "NSH": (0x894F, b"\x0f\xc6\1\3" + bytes(20) + frame),
        "compressed PPPoE": (0x8864, pppoe),
        "pseudowire with a control word": (0x8847, MPLS_LABEL + bytes(4) + frame),
        **{
            f"pseudowire to MAC {first_byte:x}*": (
                0x8847,
                MPLS_LABEL + bytes([first_byte]) + frame[1:],
            )
            for first_byte in (0x00, 0x48, 0x60, 0xAC)
        },
    }
    return {
        name: (1, build_ethernet(payload, ether_type=number))
        for name, (number, payload) in ethernet_payloads.items()
    } | {
        "PPP": (9, b"\xff\3" + ppp + packet),
        "PPP without address": (9, ppp + packet),
        "Cisco HDLC as PPP": (50, b"\x0f\0" + ether_type + packet),
        "PPPoE": (51, pppoe),
        "PPP with direction*": (204, b"\1\xff\3" + ppp + packet),
        "802.11": (105, wlan),
        "802.11 QoS": (105, build_wlan(packet, b"\x88\x01", bytes(2))),
        "802.11 with 4 addresses": (105, build_wlan(packet, b"\x88\x03", b"\2" * 6 + bytes(2))),
        "802.11 with HT control": (105, build_wlan(packet, b"\x88\x81", bytes(6))),
        "802.11 A-MSDU": (105, build_wlan(packet, b"\x88\x01", b"\x80\0" + subframe)),
        "802.11 with IV*": (105, build_wlan(packet, b"\x88\x41", bytes(2) + b"\1\0\0\x20\0\0\0\0")),
        "radiotap": (127, radiotap + b"\0" + wlan),
        "radiotap with padding": (
            127,
            radiotap + b"\x20" + build_wlan(packet, b"\x88\1", bytes(4)),
        ),
        "Prism": (119, struct.pack("<II136x", 0x44, 144) + wlan),
        "AVS": (163, struct.pack(">II56x", 0x80211001, 64) + wlan),
        "PPI": (192, struct.pack("<HHI", 0, 8, 105) + wlan),
        "PKTAP": (258, struct.pack("<III96x", 108, 1, 1) + frame),
        "NFLOG": (239, build_nflog(packet, "<")),
        "big-endian NFLOG*": (239, build_nflog(packet, ">")),
        "pflog": (117, bytes([61, family]) + bytes(62) + packet),
        "enc": (109, struct.pack("<I8x", family) + packet),
    }


def build_tunnel_packets(packet):
    """Return outer IP packets by name. tshark decodes those whose name lacks an asterisk."""
    ether_type, ppp, frame = (
        get_ether_type(packet),
        get_ppp_protocol(packet),
        build_ethernet(packet),
    )
    is_ipv4 = packet[0] >> 4 == 4
    geneve_option = b"\x01\x08\1\2" + bytes(8)
    gtp_extension = b"\0\0\0\x85\1\x10\1\0"
    transports = {
        "VXLAN": build_datagram(4789, VXLAN_HEADER + frame),
        "VXLAN of Linux*": build_datagram(8472, VXLAN_HEADER + frame),
        "VXLAN with padding": build_datagram(4789, VXLAN_HEADER + frame + bytes(6)),
        "VXLAN-GPE": build_datagram(4790, bytes([12, 0, 0, 2 - is_ipv4, 0, 0, 1, 0]) + packet),
        "Geneve": build_datagram(6081, b"\0\0\x65\x58\0\0\1\0" + frame),
        "gateway load balancer": build_datagram(
            6081, b"\6\0" + ether_type + bytes(4) + 2 * geneve_option + packet
        ),
        "GRE": (47, b"\0\0" + ether_type + packet),
        "GRE with options": (47, b"\xb0\0" + ether_type + bytes(12) + packet),
        "NVGRE": (47, b"\x20\0\x65\x58\0\0\1\0" + frame),
        "GRE in UDP": build_datagram(4754, b"\0\0" + ether_type + packet),
        "MPLS in GRE": (47, b"\0\0\x88\x47" + MPLS_LABEL + packet),
        "PPTP": (47, b"\x30\x81\x88\x0b" + bytes(12) + b"\xff\3" + ppp + packet),
        "WCCP" + "*" * (not is_ipv4): (47, b"\0\0\x88\x3e" + bytes(4) + packet),
        "ERSPAN I": (47, b"\0\0\x88\xbe" + frame),
        "ERSPAN II": (47, b"\x10\0\x88\xbe" + bytes(4) + b"\x10" + bytes(7) + frame),
        "ERSPAN III": (47, b"\x10\0\x22\xeb" + bytes(4) + b"\x20" + bytes(11) + frame),
        "long ERSPAN III": (47, b"\0\0\x22\xeb\x20" + bytes(10) + b"\1" + bytes(8) + frame),
        "IP in IP": (4 if is_ipv4 else 41, packet),
        "EtherIP": (97, b"\x30\0" + frame),
        "MPLS in IP": (137, MPLS_LABEL + packet),
        "MPLS in UDP": build_datagram(6635, MPLS_LABEL + packet),
        "GTP-U": build_datagram(2152, struct.pack("!BBHI", 0x30, 255, len(packet), 1) + packet),
        "GTP-U with an extension": build_datagram(
            2152, struct.pack("!BBHI", 0x34, 255, len(packet) + 8, 1) + gtp_extension + packet
        ),
        "TZSP": build_datagram(37008, b"\1\0\0\1\0\x29\2\0\x40\1" + frame),
        "L2TP": build_datagram(50000, b"\2\2\0\1\0\1\0\1\0\xff\3" + ppp + packet, sport=1701),
        "CAPWAP": build_datagram(5247, b"\0\x10\2\0" + bytes(4) + frame),
        "VXLAN in GRE": (47, b"\0\0\x08\0" + build_vxlan(packet)),
    }  # fmt: skip
    return {name: build_ip(transport, *ENDPOINTS) for name, transport in transports.items()} | {
        "VXLAN over IPv6": build_vxlan(packet, endpoints=("2001:db8:f::1", "2001:db8:f::2"))
    }


def build_all_frames(packet):
    """Return (link type, frame) by name, for every link header and tunnel."""
    tunnel_frames = {name: (101, outer) for name, outer in build_tunnel_packets(packet).items()}
    return build_link_frames(packet) | tunnel_frames


def build_multi_link_pcapng(frames):
    """Return a pcapng file of (link type, frame) pairs, 1 ms apart."""
    link_types = sorted({link_type for link_type, _ in frames})
    packet_blocks = (
        build_enhanced_block(
            frame, START_TIMESTAMP * 10**6 + 1000 * index, link_types.index(number)
        )
        for index, (number, frame) in enumerate(frames)
    )
    return b"".join(
        (build_section_block(), *map(build_interface_block, link_types), *packet_blocks)
    )
