"""Flow metering of packet captures into the common flow record."""

from idskit_loaders.pcap.loader import PcapLoader

__all__ = ["PcapLoader"]
