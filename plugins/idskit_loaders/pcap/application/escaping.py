"""Reversible conversion of untrusted bytes to printable ASCII."""

import numpy as np

from idskit_loaders.pcap.arrays import Array

ESCAPE_LENGTH = 4
_ESCAPES = [f"\\x{byte:02x}" for byte in range(256)]
_ESCAPE_BYTES = np.frombuffer("".join(_ESCAPES).encode(), np.uint8).reshape(-1, ESCAPE_LENGTH)


def is_unprintable(data: Array) -> Array:
    """Return a mask of the bytes of `data` that are not printable ASCII, or are a backslash."""
    mask: Array = (data < ord(" ")) | (data > ord("~")) | (data == ord("\\"))
    return mask


_ESCAPE_BY_BYTE = {
    byte: _ESCAPES[byte] for byte in np.flatnonzero(is_unprintable(np.arange(256))).tolist()
}


def escape_bytes(data: bytes) -> str:
    r"""Return `data` as text, with `\xNN` for each unprintable byte."""
    return data.decode("latin-1").translate(_ESCAPE_BY_BYTE)


def escape_array(data: Array, is_escaped: Array) -> str:
    r"""Return the bytes `data` as text, with `\xNN` where `is_escaped` is true."""
    indices = np.flatnonzero(is_escaped)
    if len(indices):
        escapes = _ESCAPE_BYTES[data[indices]]
        data = np.repeat(data, np.where(is_escaped, ESCAPE_LENGTH, 1))
        output_indices = indices + (ESCAPE_LENGTH - 1) * np.arange(len(indices))
        data[output_indices[:, None] + np.arange(ESCAPE_LENGTH)] = escapes
    return data.tobytes().decode("ascii")
