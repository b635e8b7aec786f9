"""Switches that keep dependencies off the network. Each must precede the library's import."""

import os


def disable_telemetry() -> None:
    """Stop ONNX Runtime from storing a device id and uploading usage events.

    Child processes inherit the variable.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def disable_ipv6_probe() -> None:
    """Stop urllib3, which TensorFlow imports, from binding a socket to test for IPv6.

    It leaves urllib3 without IPv6, so call it only in a process that idskit owns.
    """
    import socket

    socket.has_ipv6 = False
