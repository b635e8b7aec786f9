"""The built-in analyzers."""

from collections.abc import Iterator

from idskit.sdk import Component, hookimpl

IDSKIT_API = 1

ANALYZERS = (
    ("beacon", "beacon:BeaconAnalyzer", "Repeated calls to one address or domain"),
    ("rotating-beacon", "beacon:RotatingBeaconAnalyzer", "Calls that rotate over several servers"),
    ("session-beacon", "beacon:SessionBeaconAnalyzer", "Regular requests inside a long connection"),
    ("port-scan", "scans:PortScanAnalyzer", "Probes of many ports of a host"),
    ("host-sweep", "scans:HostSweepAnalyzer", "Probes of one port on many hosts"),
    (
        "password-guessing",
        "guessing:PasswordGuessingAnalyzer",
        "Many short, similar login sessions",
    ),
    ("web-guessing", "guessing:WebGuessingAnalyzer", "Many rejected or repeated HTTP logins"),
    ("flood", "floods:FloodAnalyzer", "Bursts of flows at one victim, spoofed or not"),
    (
        "reflection-flood",
        "floods:ReflectionAnalyzer",
        "Replies from many servers that were not asked",
    ),
    ("packet-flood", "floods:PacketFloodAnalyzer", "Unanswered packets at a high rate"),
    ("connection-flood", "floods:ConnectionFloodAnalyzer", "Many connections held open at once"),
    ("dns-tunnel", "tunnels:DnsTunnelAnalyzer", "Data encoded in the names under one domain"),
    (
        "dns-volume",
        "tunnels:DnsVolumeAnalyzer",
        "Large DNS queries, where their names are not logged",
    ),
    ("icmp-tunnel", "tunnels:IcmpTunnelAnalyzer", "Data carried in echo packets"),
    (
        "generated-domains",
        "generated_domains:GeneratedDomainsAnalyzer",
        "Lookups of many domains that do not exist",
    ),
    ("upload", "sessions:UploadAnalyzer", "Far more data sent than received"),
    ("long-connection", "sessions:LongConnectionAnalyzer", "Long, low-volume sessions"),
)


@hookimpl
def register_analyzers() -> Iterator[Component]:
    """Describe the analyzers, without importing them."""
    for name, target, summary in ANALYZERS:
        yield Component(name, f"{__name__}.{target}", summary)
