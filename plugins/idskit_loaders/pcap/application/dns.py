"""DNS records, from messages on UDP and TCP port 53."""

from collections import Counter

import numpy as np
import polars as pl

from idskit_loaders.pcap import addresses
from idskit_loaders.pcap.application.dns_names import read_names, skip_names
from idskit_loaders.pcap.application.packets import (
    build_connection_frame,
    copy_payloads,
    take_connections,
)
from idskit_loaders.pcap.arrays import (
    Array,
    ColumnArrays,
    build_header_dtype,
    read_at_offsets,
    take_rows,
)
from idskit_loaders.pcap.container import PADDING
from idskit_loaders.pcap.decode import TCP

MALFORMED_COUNTER = "DNS messages that are malformed or truncated"
PORT = 53
MAX_MESSAGE_BYTES = 4096
MAX_MESSAGES_PER_SEGMENT = 32
MAX_QUESTIONS = 8
MAX_ANSWERS = 64
MAX_OPCODE = 6
RESPONSE_FLAG = 0x8000
TYPE_A, TYPE_AAAA = 1, 28
LENGTH_PREFIX_BYTES = 2  # before each message on TCP
HEADER_BYTES = 12
QUESTION_FIELD_BYTES = 4  # type and class
HEADER = build_header_dtype(
    id=(0, ">u2"), flags=(2, ">u2"), question_count=(4, ">u2"), answer_count=(6, ">u2")
)
ANSWER_FIELDS = build_header_dtype(type=(0, ">u2"), length=(8, ">u2"))


def select_messages(buffer: bytes, packets: ColumnArrays) -> ColumnArrays:
    """Return one row per DNS message in `packets`, with its bytes as `payload`."""
    is_dns = (packets["sport"] == PORT) | (packets["dport"] == PORT)
    rows = np.flatnonzero(is_dns & (packets["captured_bytes"] > LENGTH_PREFIX_BYTES))
    offsets, lengths = packets["payload_offset"][rows], packets["captured_bytes"][rows]
    # Some TCP stacks send the length prefix in its own segment. The next one then has a question
    # count of 1 where a prefixed message has its flags, which are never 1.
    has_prefix = packets["protocol"][rows] == TCP
    has_prefix[has_prefix] = read_at_offsets(buffer, offsets[has_prefix] + 4, ">u2") != 1
    if has_prefix.any():
        parts = _split_segments(buffer, rows[has_prefix], offsets[has_prefix], lengths[has_prefix])
        parts.append((rows[~has_prefix], offsets[~has_prefix], lengths[~has_prefix]))
        rows, offsets, lengths = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(offsets)
        rows, offsets, lengths = rows[order], offsets[order], lengths[order]
    lengths = np.minimum(lengths, MAX_MESSAGE_BYTES)
    payloads = copy_payloads(buffer, offsets, lengths)
    return take_connections(packets, rows) | {"payload": payloads, "length": lengths}


def _split_segments(
    buffer: bytes, rows: Array, offsets: Array, lengths: Array
) -> list[tuple[Array, Array, Array]]:
    """Return the rows, offsets and lengths of the segments' first messages, second, and so on."""
    parts = []
    ends = offsets + lengths
    for _ in range(MAX_MESSAGES_PER_SEGMENT):
        starts = offsets + LENGTH_PREFIX_BYTES
        offsets = np.minimum(starts + read_at_offsets(buffer, offsets, ">u2"), ends)
        parts.append((rows, starts, offsets - starts))
        has_next = (offsets - starts >= HEADER_BYTES) & (offsets + HEADER_BYTES < ends)
        rows, offsets, ends = rows[has_next], offsets[has_next], ends[has_next]
        if not len(rows):
            break
    return parts


def parse_messages(messages: ColumnArrays, counters: Counter[str]) -> pl.DataFrame:
    """Return a record for each valid row of `messages`, and count the others in `counters`."""
    buffer = b"".join([*messages["payload"].tolist(), PADDING])
    data = np.frombuffer(buffer, np.uint8)
    ends = np.cumsum(messages["length"])
    starts = ends - messages["length"]
    header = read_at_offsets(buffer, starts, HEADER)
    flags, question_counts = header["flags"].astype(np.int32), header["question_count"]
    is_response = flags & RESPONSE_FLAG > 0

    names = read_names(data, starts + HEADER_BYTES, starts, ends)
    type_offsets = skip_names(data, starts + HEADER_BYTES, ends)
    has_question = question_counts > 0
    offsets = np.where(has_question, type_offsets + QUESTION_FIELD_BYTES, starts + HEADER_BYTES)
    is_valid = (
        np.where(has_question, names.is_not_null().to_numpy(), is_response)
        & (offsets <= ends)
        & (question_counts <= MAX_QUESTIONS)
        & (flags >> 11 & 0xF <= MAX_OPCODE)
    )
    counters[MALFORMED_COUNTER] += int(np.count_nonzero(~is_valid))
    for index in range(1, question_counts[is_valid].max(initial=0)):
        rows = np.flatnonzero(is_valid & (question_counts > index))
        offsets[rows] = skip_names(data, offsets[rows], ends[rows]) + QUESTION_FIELD_BYTES

    answer_counts = header["answer_count"] * (is_valid & is_response)
    query_types = read_at_offsets(buffer, type_offsets, ">u2").astype(np.int32)
    when_question, when_response = pl.when(pl.Series(has_question)), pl.when(pl.Series(is_response))
    records = build_connection_frame(messages, is_response).with_columns(
        transaction_id=header["id"].astype(np.int32),
        query=when_question.then(names),
        query_type=when_question.then(pl.Series(query_types)),
        response_code=when_response.then(pl.Series(flags & 0xF)),
        answers=when_response.then(_read_addresses(buffer, offsets, ends, answer_counts)),
    )
    return records.filter(pl.Series(is_valid))


def _read_addresses(buffer: bytes, offsets: Array, ends: Array, answer_counts: Array) -> pl.Series:
    """Return a list per message of the addresses in the answer section at each of `offsets`."""
    data = np.frombuffer(buffer, np.uint8)
    rows = np.flatnonzero(answer_counts)
    offsets = offsets[rows]
    parts = []
    for index in range(MAX_ANSWERS):
        field_offsets = skip_names(data, offsets, ends[rows])
        fields = read_at_offsets(buffer, field_offsets, ANSWER_FIELDS)
        types, lengths = fields["type"], fields["length"]
        offsets = field_offsets + ANSWER_FIELDS.itemsize + lengths
        is_complete = offsets <= ends[rows]
        is_address = ((types == TYPE_A) & (lengths == 4)) | ((types == TYPE_AAAA) & (lengths == 16))
        answers = {"row": rows, "end": offsets, "is_ipv6": types == TYPE_AAAA}
        parts.append(take_rows(answers, is_complete & is_address).values())
        has_next = is_complete & (answer_counts[rows] > index + 1)
        rows, offsets = rows[has_next], offsets[has_next]
        if not len(rows):
            break
    rows, address_ends, is_ipv6 = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    high, low = (
        read_at_offsets(buffer, address_ends[order] - size, ">u8").astype(np.uint64)
        for size in (16, 8)
    )
    strings = addresses.format_addresses(np.where(is_ipv6[order], 6, 4), high, low)
    lists = (
        pl.DataFrame({"row": rows[order], "address": strings})
        .set_sorted("row")
        .group_by("row", maintain_order=True)
        .agg("address")["address"]
    )
    has_address = np.bincount(rows, minlength=len(ends)) > 0
    empty_list = pl.Series([[]], dtype=pl.List(pl.String))
    return empty_list.append(lists).gather(np.cumsum(has_address) * has_address)
