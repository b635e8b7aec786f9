"""Copying the frames that a display filter selects out of a capture."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from idskit.sdk.loaders import PACKET_SCHEMA, overlapped
from idskit_loaders.pcap import decode, packet_table
from idskit_loaders.pcap.application.packets import copy_payloads
from idskit_loaders.pcap.arrays import Array, ColumnArrays, concat_rows, take_rows
from idskit_loaders.pcap.container import CaptureReader, FrameBatch
from idskit_loaders.pcap.display_filter import PacketLayers, compile_filter
from idskit_loaders.pcap.header_types import IPV4, IPV6
from idskit_loaders.pcap.tunnels import DatagramSet, Decapsulator

ICMP_ERROR_TYPES = {decode.ICMP: (3, 4, 5, 11, 12), decode.ICMP6: (1, 2, 3, 4)}
ICMP_HEADER_BYTES = 8
LAYER_COLUMNS = (
    *("version", "protocol", "src_high", "src_low", "dst_high", "dst_low", "sport", "dport"),
    *("datagram_id", "offset", "header_bytes", "end"),
)


def select_packets(
    reader: CaptureReader, block_bytes: int, display_filter: str
) -> Iterator[pl.DataFrame]:
    """Yield the frames that `display_filter` selects in each block, with PACKET_SCHEMA.

    If a selected packet's tunnel is fragmented, the later fragments are selected with it.
    """
    match_frames = compile_filter(display_filter)
    decapsulator, tunnel_datagrams = Decapsulator(), DatagramSet()

    def select_frames(frames: FrameBatch) -> pl.DataFrame:
        outer = decode.decode_outer_headers(frames)
        tunnel_layers = list(decapsulator.iterate_layers(frames.buffer, outer))
        layers = _merge_layers(
            frames,
            [(np.arange(len(frames.offset)), outer)]
            + [(layer.rows, layer.inner) for layer in tunnel_layers],
        )
        is_selected = match_frames(layers)
        for layer in tunnel_layers:
            is_first_fragment = is_selected[layer.rows] & (layer.outer["datagram_id"] > 0)
            tunnel_datagrams.add_first_fragments(take_rows(layer.outer, is_first_fragment))
        is_selected[layers.frame_indices[tunnel_datagrams.find_later_fragments(layers.packets)]] = (
            True
        )
        return _copy_frames(frames, layers.timestamps, np.flatnonzero(is_selected))

    return overlapped(select_frames, reader.read_frames(block_bytes))


def _merge_layers(frames: FrameBatch, layers: list[tuple[Array, ColumnArrays]]) -> PacketLayers:
    """Return the IP packets of `layers`, each with its frame indices, and of their ICMP errors."""
    parts = [_select_ip_packets(*layer) for layer in layers]
    parts += [_decode_embedded_packets(frames.buffer, part) for part in parts]
    packets = concat_rows(parts)
    microseconds = np.clip(frames.timestamp, 0, packet_table.MAX_TIMESTAMP)
    timestamps = microseconds * 1000 + frames.nanoseconds % 1000
    return PacketLayers(frames.buffer, timestamps, packets.pop("frame_index"), packets)


def _select_ip_packets(frame_indices: Array, headers: ColumnArrays) -> ColumnArrays:
    packets = {name: headers[name] for name in LAYER_COLUMNS} | {"frame_index": frame_indices}
    is_ip = decode.has_ip_header(headers, slice(None))
    return packets if is_ip.all() else take_rows(packets, is_ip)


def _decode_embedded_packets(buffer: bytes, packets: ColumnArrays) -> ColumnArrays:
    is_error = np.zeros(len(packets["protocol"]), bool)
    for protocol, error_types in ICMP_ERROR_TYPES.items():
        rows = np.flatnonzero((packets["protocol"] == protocol) & (packets["datagram_id"] >= 0))
        is_error[rows] = np.isin(packets["sport"][rows], error_types)  # ICMP's type
    errors = take_rows(packets, is_error)
    ends = errors["end"]
    offsets = np.minimum(errors["offset"] + errors["header_bytes"] + ICMP_HEADER_BYTES, ends)
    header_types = np.where(errors["protocol"] == decode.ICMP, IPV4, IPV6)
    embedded = decode.decode_headers(buffer, header_types, offsets, ends, ends)
    return _select_ip_packets(errors["frame_index"], embedded)


def _copy_frames(frames: FrameBatch, timestamps: Array, rows: Array) -> pl.DataFrame:
    data = copy_payloads(frames.buffer, frames.offset[rows], frames.captured_length[rows])
    columns = (
        timestamps[rows],
        frames.link_type[rows],
        frames.original_length[rows],
        data.tolist(),
    )
    return pl.DataFrame(
        pl.Series(name, values, dtype)
        for (name, dtype), values in zip(PACKET_SCHEMA.items(), columns, strict=True)
    )
