"""Parsing of the first bytes that each endpoint of a TLS connection sends.

Each parser raises IndexError if it needs more bytes, and ValueError if they are malformed.
"""

from idskit_loaders.pcap.application.escaping import escape_bytes
from idskit_loaders.pcap.application.x509 import is_self_signed_or_expired

ALERT_RECORD, HANDSHAKE_RECORD = 21, 22
ALERT_RECORD_BYTES = 7
RECORD_HEADER_BYTES = 5
MESSAGE_HEADER_BYTES = 4
CLIENT_HELLO, SERVER_HELLO, CERTIFICATE = 1, 2, 11
SESSION_ID_OFFSET = MESSAGE_HEADER_BYTES + 2 + 32  # after the version and the random bytes
SERVER_NAME_EXTENSION = 0
MAX_SERVER_NAME_BYTES = 255
MAX_RECORDS = 64


def parse_server_name(stream: bytes) -> str | None:
    """Return the server name in the ClientHello that starts `stream`, or None if it has none."""
    hello, _ = _join_handshake_records(stream)
    end = _skip_message(hello, 0)
    offset = SESSION_ID_OFFSET + 1 + hello[SESSION_ID_OFFSET]
    offset += 2 + (hello[offset] << 8 | hello[offset + 1])  # cipher suites
    offset += 1 + hello[offset]  # compression methods
    if offset < end:
        offset += 2  # the total length of the extensions
    while offset < end:
        next_offset = offset + 4 + (hello[offset + 2] << 8 | hello[offset + 3])
        if hello[offset] << 8 | hello[offset + 1] == SERVER_NAME_EXTENSION:
            # The list length and the name type precede the name length.
            start, length = offset + 9, hello[offset + 7] << 8 | hello[offset + 8]
            if length > MAX_SERVER_NAME_BYTES or start + length > min(next_offset, end):
                raise ValueError(f"invalid server name length {length}")
            if start + length > len(hello):
                raise IndexError(f"the server name ends at offset {start + length}")
            return escape_bytes(hello[start : start + length]) or None
        offset = next_offset
    if offset > end:
        raise ValueError(f"the fields end at offset {offset}, and the ClientHello at {end}")
    return None


def is_certificate_invalid(stream: bytes, timestamp: int) -> bool | None:
    """Return whether the leaf certificate after a ServerHello is self-signed or expired.

    Return None if no plaintext certificate follows, as in TLS 1.3 and in resumed sessions.
    """
    messages, is_complete = _join_handshake_records(stream)
    offset = _skip_message(messages, 0)
    if (is_complete and offset >= len(messages)) or messages[offset] != CERTIFICATE:
        return None
    # The lengths of the chain and of the leaf take 3 bytes each.
    return is_self_signed_or_expired(messages[offset + MESSAGE_HEADER_BYTES + 6 :], timestamp)


def _join_handshake_records(stream: bytes) -> tuple[bytes, bool]:
    """Return the content of the leading handshake records, and whether another type follows.

    One alert may precede them.
    """
    fragments = []
    offset = ALERT_RECORD_BYTES if stream[0] == ALERT_RECORD else 0
    for _ in range(MAX_RECORDS):
        if offset >= len(stream) or stream[offset] != HANDSHAKE_RECORD:
            break
        start = offset + RECORD_HEADER_BYTES
        offset = start + int.from_bytes(stream[start - 2 : start])
        fragments.append(stream[start:offset])
    return b"".join(fragments), offset < len(stream)


def _skip_message(messages: bytes, offset: int) -> int:
    length = messages[offset + 1] << 16 | messages[offset + 2] << 8 | messages[offset + 3]
    return offset + MESSAGE_HEADER_BYTES + length
