"""The behaviors that analyzers detect, which also describe a model's alerts."""

import polars as pl

from idskit.alerts.model_behaviors import MODEL_BEHAVIORS_BY_KIND
from idskit.contracts.behavior import Behavior

MIN_INTERVAL_SECONDS = 1  # connections closer than this are retries, or one request
MAX_JITTER_FRACTION = 0.25  # of a period

# From MITRE ATT&CK for Enterprise. A sub-technique's name follows its parent's.
TECHNIQUE_NAMES = {
    "T1018": "Remote System Discovery",
    "T1041": "Exfiltration Over C2 Channel",
    "T1046": "Network Service Discovery",
    "T1048": "Exfiltration Over Alternative Protocol",
    "T1071": "Application Layer Protocol",
    "T1071.004": "Application Layer Protocol: DNS",
    "T1095": "Non-Application Layer Protocol",
    "T1110": "Brute Force",
    "T1219": "Remote Access Tools",
    "T1498": "Network Denial of Service",
    "T1568.002": "Dynamic Resolution: Domain Generation Algorithms",
    "T1572": "Protocol Tunneling",
}

BEACON = Behavior(
    "beacon",
    ("T1071",),
    "{source} called {target} on {service} every {period}",
    interpretation="Malware calls its command server in this way, and so do some update checks.",
    benign_explanations=(
        "An update, license or telemetry check of installed software",
        "A monitoring or management agent that reports to its server",
        "A client that keeps retrying a server that is gone",
    ),
    next_steps=(
        "On the source, identify the process that opens these connections.",
        "Find out who operates the servers, and which other hosts call them.",
        "If no approved software explains it, isolate the source and block the servers.",
    ),
    plot="intervals",
)
PORT_SCAN = Behavior(
    "port scan",
    ("T1046",),
    "{source} tried {service} on {target}",
    interpretation="Scanners and intruders search for services to attack in this way.",
    benign_explanations=(
        "An authorized vulnerability scan or penetration test",
        "An inventory or monitoring tool",
    ),
    next_steps=(
        "Ask whether a scan from the source was authorized at that time.",
        "List the ports that answered, and check later connections to them.",
        "If the source is internal and no scanner, examine it as compromised.",
    ),
    plot="ports",
)
HOST_SWEEP = Behavior(
    "host sweep",
    ("T1018", "T1046"),
    "{source} contacted {target} on {service}",
    interpretation="Intruders and worms search for reachable hosts in this way.",
    benign_explanations=(
        "Asset discovery by an inventory, monitoring or vulnerability scanner",
        "An application that searches for printers or other devices",
        "A peer-to-peer client with a list of peers that are offline",
    ),
    next_steps=(
        "Ask whether a scan from the source was authorized at that time.",
        "List the hosts that answered, and check what the source sent them afterward.",
        "If the source is internal and no scanner, examine it as compromised.",
    ),
    plot="targets",
)
PASSWORD_GUESSING = Behavior(
    "password guessing",
    ("T1110",),
    "{source} made {count} login attempts at {target} on {service}",
    interpretation="Whether a login succeeded must be checked in the target's logs.",
    benign_explanations=(
        "A script or service that retries an expired password",
        "Automation that opens a short session for each task",
        "An authorized password audit",
    ),
    next_steps=(
        "In the target's authentication log, look for a successful login from the source.",
        "Examine any session that is longer or larger than the others.",
        "Reset the password of any account that logged in, and restrict access to the service.",
    ),
    plot="sizes",
)
FLOOD = Behavior(
    "flood",
    ("T1498",),
    interpretation="This is consistent with a denial-of-service attack.",
    benign_explanations=(
        "A load test",
        "Clients that all retry during or after an outage",
        "A real surge of users",
    ),
    next_steps=(
        "Check whether the target's service was degraded during this period.",
        "Filter or rate-limit the traffic upstream. External source addresses may be forged.",
        "If a source is internal, identify the process that sends the traffic.",
    ),
)
DNS_TUNNEL = Behavior(
    "dns tunnel",
    ("T1071.004", "T1572"),
    "{source} sent {count} queries with encoded data for {names} to {target_address}",
    interpretation="A tunnel carries commands or data past a firewall inside DNS queries.",
    benign_explanations=(
        "Security software that looks up file hashes or reputations over DNS",
        "A content network or telemetry service with generated host names",
        "A resolver that only forwards another host's queries",
    ),
    next_steps=(
        "On the source, identify the process that sends the queries.",
        "Find out who operates the domain, and block it at the resolver if it is unknown.",
        "Preserve the queries: their names may hold the data that was sent.",
    ),
    plot="names",
)
ICMP_TUNNEL = Behavior(
    "icmp tunnel",
    ("T1095", "T1572"),
    "{source} exchanged {bytes} with {target} in ICMP echoes",
    interpretation="A tunnel carries commands or data past a firewall inside pings.",
    benign_explanations=(
        "A test of the path's maximum packet size",
        "Link monitoring with large pings",
    ),
    next_steps=(
        "Read the payloads: an ordinary ping repeats a fixed pattern.",
        "On both hosts, identify the process that uses raw sockets.",
        "Block ICMP echoes between the hosts if nothing needs them.",
    ),
    plot="volume",
)
GENERATED_DOMAINS = Behavior(
    "generated domains",
    ("T1568.002",),
    "{source} looked up {failed_domain_count:,} domains that do not exist",
    interpretation="Some malware generates domains until it finds its command server.",
    benign_explanations=(
        "A mail server, crawler or security tool that checks a list of domains",
        "A resolver that only forwards another host's queries",
    ),
    next_steps=(
        "On the source, identify the process that sends the queries.",
        "Look for a similar domain that did resolve, and for connections to its address.",
        "If no approved software explains it, isolate the source.",
    ),
)
UPLOAD = Behavior(
    "upload",
    ("T1041", "T1048"),
    "{source} uploaded {uploaded_bytes} to {target} on {service}",
    interpretation="This may be data theft; the traffic's volume does not show what was sent.",
    benign_explanations=(
        "A backup or file synchronization",
        "A user who shares a large file",
        "A camera or a log shipper that sends to its service",
    ),
    next_steps=(
        "Find out who operates the server, and whether the transfer was approved.",
        "On the source, identify the process and the files that it read.",
        "If the transfer was not approved, block the server and assess which data left.",
    ),
    plot="volume",
)
LONG_CONNECTION = Behavior(
    "long connection",
    ("T1095", "T1219"),
    "{source} stayed connected to {target} on {service} for {duration}",
    interpretation="Remote shells and remote access tools hold such sessions open.",
    benign_explanations=(
        "A push, chat or VPN connection",
        "An approved remote support tool, or an administrator's session",
        "A device that stays connected to its vendor's service",
    ),
    next_steps=(
        "On the source, identify the process that holds the connection.",
        "Find out who operates the server.",
        "If no approved software explains it, isolate the source and block the server.",
    ),
    plot="sessions",
)
INDICATOR_MATCH = Behavior(
    "indicator match",
    (),  # a list says who a host is, and not what it did
    "{indicator} is listed in {indicator_file}, and {source} contacted {target} on {service}",
    interpretation="The traffic involves an address, a domain or a URL on a list of indicators.",
    benign_explanations=(
        "An outdated indicator: the address or domain had another owner at the time",
        "A shared host or a content delivery network that also serves legitimate sites",
        "A security tool or an analyst that checked the indicator",
    ),
    next_steps=(
        "Find out from the list's publisher what the indicator stands for, and when it was valid.",
        "On the internal hosts, identify the process behind this traffic.",
        "If the match holds, isolate those hosts and block the indicator.",
    ),
)
BEHAVIORS_BY_KIND = {
    behavior.kind: behavior
    for behavior in (
        *(BEACON, PORT_SCAN, HOST_SWEEP, PASSWORD_GUESSING, FLOOD, DNS_TUNNEL, ICMP_TUNNEL),
        *(GENERATED_DOMAINS, UPLOAD, LONG_CONNECTION, INDICATOR_MATCH),
    )
}


def get_behavior(kind: str) -> Behavior:
    """Return the built-in behavior of `kind`, or a plain one if there is none."""
    return BEHAVIORS_BY_KIND.get(kind) or MODEL_BEHAVIORS_BY_KIND.get(kind) or Behavior(kind)


def get_technique_name(technique: str, behavior: Behavior) -> str:
    """Return the name of the ATT&CK id `technique`, or "" if it is unknown."""
    return behavior.technique_names.get(technique) or TECHNIQUE_NAMES.get(technique, "")


def match_periodic_intervals(interval: pl.Expr, period: pl.Expr) -> pl.Expr:
    """Return whether each interval is one period with jitter, or follows up to 3 missed calls."""
    ratio = interval / period
    is_multiple = (ratio - ratio.round().clip(2, 4)).abs() <= MAX_JITTER_FRACTION / 3
    return ((ratio - 1).abs() <= MAX_JITTER_FRACTION) | is_multiple
