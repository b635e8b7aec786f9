"""What the words of a column's name, or of a value, suggest. Patterns match `split_words` text."""

import re

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_SOURCE = r"(s|src|scr|source|orig|origin|originator|client|cli|sender|from)"

LABEL_NAME = re.compile(
    r"^(?!.*\b(dns|qry|query|port|service|tos|ip|ipv6|ip6) class)"  # protocol fields
    r".*\b([a-z]*label(l?ed|s)?|(sub)?class(es|ification)?|attack[a-z]*|malicious|benign|verdict|"
    r"anomaly|threat|intrusion|malware|ground ?truth|tactic|technique|scenario)\d*\b|"
    r"^(target|y|dataset|outcome|gt)( ?\d+)?$"
)
# The name of a label in some data sets, and of a feature in others.
POSSIBLE_LABEL_NAME = re.compile(
    r"^((sub|traffic) ?)?(cat|category|type|kind|family|group|stage|activity|tag)( ?\d+)?$"
)
SOURCE_PORT_NAME = re.compile(
    rf"(\b{_SOURCE} ?(transport |l4 |tcp |udp )?(port|prt|pt)|\b(src|source|orig|client) ?p|"
    r"\bport ?(src|scr|source|orig)|^sp)( (no|num|number))?$"
)
TIME_NAME = re.compile(
    r"^(ts|time|first|last|start|end|year|month|day|hour|minute|weekday|day ?of ?week)$|"
    r"\b(timestamp|date|datetime|hour of day|time of day|(first|last) (seen|switched))\b|"
    r"\b([sle]|start|end|first|last) ?time\b|^time ?(first|last|start|end)\b|"
    r"\b(time (epoch|relative)|(relative|rel|unix|epoch) time)$"
)
ROW_ID_NAME = re.compile(
    r"^(|row|index|idx|no|seq)$|\bunnamed\b|\b(u?u?id|guid)$|"
    r"\b(flow|row|record|frame|packet|pkt|session) ?(id|ind|idx|index)$|"
    r"\b(row|record|frame|line|serial) ?(no|nr|num|number)$|^(tcp|udp) stream$"
)
ADDRESS_NAME = re.compile(r"\b(s|d|src|dst)?(ip|addr|address|mac)$")
TIME_WORD = re.compile(r"time|date|\b(ts|start|end|first|last|seen)\b")
DURATION_WORD = re.compile(r"\b(dur|duration|elapsed|rtt|iat|interval|delta)\b")
PORT_WORD = re.compile(r"port|\b(prt|pt)\b")
DESTINATION_WORD = re.compile(
    r"\b(d|dst|des|dest|destination|resp|server|srv|to) ?(port|prt|pt|p)\b"
)
# A measurement of traffic, or a protocol field.
FEATURE_WORD = re.compile(
    r"byte|octet|packet|pkt|flag|proto|[ds]port|"
    r"\b(ports?|pt|dur|duration|len|length|size|rate|[sd]?load|[bp]ps|count|cnt|iat|rtt|[sd]?ttl|"
    r"sent|received|seconds|window|win|mean|avg|std|min|max|sum|total|ratio|state|service|app|"
    r"tos|syn|ack|fin|rst|psh|urg|tcp|udp|icmp|arp|dns|https?|ssl|tls|ssh|mqtt|modbus|login|"
    r"ur[il]|agent|query|host|path|payload|status|method|history|version|dir|direction)\b"
)

PROTOCOL_VALUE = re.compile(r"^(tcp|udp|icmp|arp|https?|dns|ssl|tls|ssh|get|post|sf|s0|rej|con)$")
BENIGN_VALUE = re.compile(r"\b(benign|normal|legit(imate)?|non? ?attack)\b")
ATTACK_VALUE = re.compile(
    r"\b(d?dos|r2l|u2r|xss|sqli|mitm|c2|bot(net)?|worms?|theft|probe|abnormal)\b|"
    r"attack|malicious|malware|anomal|intrusion|suspicious|scan|\brecon|brute|inject|backdoor|"
    r"flood|ransom|exploit|mirai|spoof|fuzz|shellcode|infiltr|exfil|trojan"
)


def split_words(text: str) -> str:
    """Return the words of `text` in lowercase, joined by spaces: "srcIP.v4" gives "src ip v4"."""
    return " ".join(re.findall(r"[^\W_]+", _WORD_BOUNDARY.sub(" ", text).lower()))


def has_match(pattern: re.Pattern[str], value: object) -> bool:
    """Return whether `pattern` is in the words of `value`, with or without camel case splits."""
    return any(pattern.search(split_words(text)) for text in (str(value), str(value).lower()))
