"""The capture loader: a pipeline of reader, decoder and flow meter, and its read statistics."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from idskit.sdk import InputError
from idskit.sdk.loaders import (
    ROW,
    Batch,
    Conversion,
    Loader,
    ReadOptions,
    Source,
    Table,
    common,
    overlapped,
    rebatch,
)
from idskit_loaders.pcap import link, meter, packet_table
from idskit_loaders.pcap.application import RecordExtractor
from idskit_loaders.pcap.arrays import ColumnArrays, concat_rows, count_rows, split_rows
from idskit_loaders.pcap.container import CaptureReader, FrameBatch
from idskit_loaders.pcap.profiles import PROFILES, create_profile
from idskit_loaders.pcap.profiles.base import MeterProfile
from idskit_loaders.pcap.rotation import (
    detect_reader_class,
    read_first_timestamp,
    read_rotated_frames,
)
from idskit_loaders.pcap.selection import select_packets

TOTAL_PACKETS_COUNTER = "packets"
MAGIC_NUMBER_CLAIM_SCORE = 1000  # outscores any match of column names
MAX_BLOCK_BYTES = 4 << 20  # a larger block is evicted from the CPU cache between passes


class PcapLoader(Loader):
    """Read pcap and pcapng files. Their columns are the common flow record's, or a profile's."""

    title = "a packet capture"
    has_distinct_flows = True
    profiles = PROFILES

    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return MAGIC_NUMBER_CLAIM_SCORE if `source` starts with a capture magic number, or 0."""
        return MAGIC_NUMBER_CLAIM_SCORE if detect_reader_class(source.head) else 0

    def read_start_time(self, source: Source) -> int | None:
        """Return the time of the first frame, by which rotated captures are ordered."""
        return read_first_timestamp(source)

    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return a table whose `read` meters the packets of `source` into flows."""
        reader_class = detect_reader_class(source.head)
        if reader_class is None:
            raise InputError(
                f"{source.name} has no pcap or pcapng magic number. "
                "Omit --format, or convert the file with editcap."
            )
        profile = create_profile(options.profile)
        pipeline = _CapturePipeline(reader_class(source), profile, options)
        return Table(
            columns=profile.columns,
            read=pipeline.read_batches,
            dialect=reader_class.dialect,
            common={
                column.name: Conversion(pl.col(profile.common_prefix + column.name))
                for column in common.COLUMNS
            },
            meanings=dict(profile.meanings),
            notes=pipeline.notes,
            tallies=pipeline.reported_counts,
            read_packets=partial(select_packets, pipeline.reader, pipeline.block_bytes),
        )


class _CapturePipeline:
    """The state of one pass over a capture."""

    def __init__(self, reader: CaptureReader, profile: MeterProfile, options: ReadOptions) -> None:
        self.reader, self.block_bytes = reader, min(options.block_bytes, MAX_BLOCK_BYTES)
        self.extractor = RecordExtractor(options.record_sink) if options.record_sink else None
        self.notes, self.options = reader.notes, options
        self.reported_counts = {TOTAL_PACKETS_COUNTER: 0, packet_table.METERED_COUNTER: 0}
        self.packet_counts: Counter[str] = Counter()
        self.unsupported_link_types: set[int] = set()
        self.profile, self.meter = profile, meter.FlowMeter(profile.rules)
        self.row_count = 0

    def read_batches(self, requested_columns: Collection[str]) -> Iterator[Batch]:
        """Yield batches of flows with `requested_columns`, then report the packet statistics."""
        frames = read_rotated_frames(self.reader, self.options, self.block_bytes)
        decoded_blocks = overlapped(self._decode_frames, frames)
        # Start with an empty block, because the capture may have no packets.
        packet_blocks = chain([self.profile.rules.create_empty_packets()], decoded_blocks)
        packet_batches = self.profile.process_batches(
            rebatch(
                packet_blocks,
                meter.PACKETS_PER_BATCH,
                count_rows,
                split_rows,
                concat_rows,
                short_last=True,
            )
        )
        for flows in overlapped(self.meter.add_packets, packet_batches, lookahead=1):
            yield from self._build_batches(flows, requested_columns)
        self._report_statistics()
        if self.extractor:
            self.extractor.flush_records()
            self.reported_counts.update(sorted((+self.extractor.counters).items()))

    def _decode_frames(self, frames: FrameBatch) -> ColumnArrays:
        self.packet_counts[TOTAL_PACKETS_COUNTER] += len(frames.frame_number)
        packets = self.profile.decode_frames(frames, self.packet_counts, self.extractor)
        if self.packet_counts[packet_table.UNSUPPORTED_LINK_COUNTER]:
            self.unsupported_link_types |= (
                set(np.unique(frames.link_type).tolist()) - link.FIRST_HEADER_BY_LINK_TYPE.keys()
            )
        return packets

    def _report_statistics(self) -> None:
        counts = self.packet_counts
        has_ip_packets = counts[packet_table.METERED_COUNTER] > 0
        excluded_counts = self.profile.count_excluded_packets()
        counts.update(excluded_counts)
        counts[packet_table.METERED_COUNTER] -= sum(excluded_counts.values())
        total_count = counts[TOTAL_PACKETS_COUNTER]
        unsupported_count = counts[packet_table.UNSUPPORTED_LINK_COUNTER]
        self.reported_counts.update({name: count for name, count in counts.items() if count})
        if self.unsupported_link_types:
            if unsupported_count == total_count:
                raise InputError(
                    link.format_unsupported_message(
                        self.reader.source.name, self.unsupported_link_types
                    )
                )
            self.notes.append(
                f"Skipped {unsupported_count:,} of {total_count:,} packets with the unsupported "
                f"{link.format_link_types(self.unsupported_link_types)}."
            )
        if truncated_count := counts[packet_table.TRUNCATED_COUNTER]:
            self.notes.append(
                f"Skipped {truncated_count:,} of {total_count:,} packets with truncated headers. "
                "If the snap length truncated them, capture with a snap length of at least 128."
            )
        if encrypted_count := counts[packet_table.ENCRYPTED_WLAN_COUNTER]:
            self.notes.append(
                f"Skipped {encrypted_count:,} of {total_count:,} packets with 802.11 encryption. "
                "Decrypt the capture first, as with airdecap-ng."
            )
        self.notes += self.profile.build_notes()
        if not has_ip_packets:
            self.notes.append("The capture contains no decodable IP packets, and so no flows.")
        if self.meter.evicted_count:
            self.notes.append(
                f"More than {meter.MAX_OPEN_FLOWS:,} flows were open at once, so the "
                f"{self.meter.evicted_count:,} least recently active were evicted. "
                "Later packets of an evicted flow start a new flow."
            )

    def _build_batches(
        self, flows: ColumnArrays, requested_columns: Collection[str]
    ) -> Iterator[Batch]:
        while count_rows(flows):
            batch_flows, flows = split_rows(flows, self.profile.max_batch_rows)
            row_numbers = self.row_count + 1 + np.arange(count_rows(batch_flows))
            self.row_count += len(row_numbers)
            columns = self.profile.build_columns(batch_flows, requested_columns)
            yield Batch(pl.DataFrame({ROW: row_numbers} | columns))
