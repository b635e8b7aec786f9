"""The issuer, subject and expiry of an X.509 certificate in DER encoding (RFC 5280)."""

from datetime import UTC, datetime

from idskit_loaders.pcap.container import SECOND

SEQUENCE_TAG, VERSION_TAG, UTC_TIME_TAG = 0x30, 0xA0, 0x17
LONG_LENGTH_FLAG = 0x80
FIRST_UTC_TIME_YEAR = b"50"  # two-digit years range from 1950 to 2049


def is_self_signed_or_expired(certificate: bytes, timestamp: int) -> bool:
    """Return whether issuer and subject are equal, or `timestamp` is after the expiry.

    `certificate` may end after its subject. Raise IndexError if it ends earlier, and ValueError
    if it is malformed.
    """
    offset = 0
    for _ in ("Certificate", "TBSCertificate"):
        if certificate[offset] != SEQUENCE_TAG:
            raise ValueError(f"expected a SEQUENCE at offset {offset}")
        offset, _end = _get_content_bounds(certificate, offset)
    if certificate[offset] == VERSION_TAG:
        _, offset = _get_content_bounds(certificate, offset)
    fields = []
    for _ in ("serialNumber", "signature", "issuer", "validity", "subject"):
        start, offset = _get_content_bounds(certificate, offset)
        fields.append(certificate[start:offset])
    if offset > len(certificate):
        raise IndexError(f"the subject ends at offset {offset}, after the certificate")
    issuer, validity, subject = fields[2:]
    return issuer == subject or _parse_expiry(validity) < timestamp


def _get_content_bounds(data: bytes, offset: int) -> tuple[int, int]:
    """Return the start and end offsets of the content of the element at `offset`."""
    start, length = offset + 2, data[offset + 1]
    if length & LONG_LENGTH_FLAG:
        start += length - LONG_LENGTH_FLAG
        length = int.from_bytes(data[offset + 2 : start])
    return start, start + length


def _parse_expiry(validity: bytes) -> int:
    """Return `notAfter` in microseconds since 1970."""
    _, offset = _get_content_bounds(validity, 0)
    start, end = _get_content_bounds(validity, offset)
    digits = validity[start:end]
    if validity[offset] == UTC_TIME_TAG:
        digits = (b"19" if digits >= FIRST_UTC_TIME_YEAR else b"20") + digits
    expiry = datetime.fromisoformat(f"{digits[:8].decode()}T{digits[8:14].decode()}")
    return int(expiry.replace(tzinfo=UTC).timestamp()) * SECOND
