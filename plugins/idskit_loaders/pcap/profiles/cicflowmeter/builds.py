"""The Java builds of CICFlowMeter, and the rules in which they differ. See docs/meters.md."""

from dataclasses import dataclass
from enum import Enum, auto

from idskit_loaders.pcap.container import SECOND

FLOW_TIMEOUT = 120 * SECOND  # from a flow's first packet; there is no idle timeout
ACTIVITY_TIMEOUT = 5 * SECOND  # a longer gap is an idle period
BURST_TIMEOUT = SECOND  # a longer gap ends a subflow or a bulk


class Generation(Enum):
    """A version of the Java source code."""

    LEGACY = auto()  # ahlashkari/CICFlowMeter eaa853d
    V4 = auto()  # ahlashkari/CICFlowMeter 98a5eba
    CORRECTED = auto()  # GintsEngelen/CICFlowMeter 4dd5319


@dataclass(frozen=True)
class JavaBuild:
    """A version of the source code, with the behavior of the jNetPcap that it was linked to."""

    generation: Generation
    counts_padding: bool = False  # the payload extends to the end of the frame
    reads_offloaded_packets: bool = False  # an IP length of 0 means the rest of the frame

    @property
    def is_legacy(self) -> bool:
        """Whether this is the code that generated the data sets of 2017 and 2018."""
        return self.generation is Generation.LEGACY

    @property
    def is_corrected(self) -> bool:
        """Whether this is the corrected fork."""
        return self.generation is Generation.CORRECTED


JAVA_BUILDS = {
    "cicids2017": JavaBuild(Generation.LEGACY, counts_padding=True, reads_offloaded_packets=True),
    "cse-cic-ids2018": JavaBuild(Generation.LEGACY),
    "v4": JavaBuild(Generation.V4),
    "corrected": JavaBuild(Generation.CORRECTED, reads_offloaded_packets=True),
}
