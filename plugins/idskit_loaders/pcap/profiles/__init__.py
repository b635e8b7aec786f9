"""The meter's output profiles: the common flow record, or the columns of a flow exporter."""

from idskit.sdk.loaders import Profile
from idskit_loaders.pcap.profiles.base import MeterProfile
from idskit_loaders.pcap.profiles.cicflowmeter.builds import JAVA_BUILDS
from idskit_loaders.pcap.profiles.native import NativeProfile

NETFLOW_PROFILE = Profile("netflow")
PROFILES = (*(Profile("cicflowmeter", name) for name in JAVA_BUILDS), NETFLOW_PROFILE)


def create_profile(profile: Profile | None) -> MeterProfile:
    """Return the implementation of `profile`, or the default one if it is not in PROFILES."""
    # Every command that detects a format imports this package, so import the rest on demand.
    if profile is None or profile not in PROFILES:
        return NativeProfile()
    if profile == NETFLOW_PROFILE:
        from idskit_loaders.pcap.profiles.netflow_v2 import NetFlowProfile

        return NetFlowProfile()
    from idskit_loaders.pcap.profiles.cicflowmeter.profile import CicProfile

    return CicProfile(profile.variant)
