"""What ports are used for, from IANA's registry and vendors' documentation."""

from idskit.flows.records.direction import MIN_CLIENT_PORT as MIN_CLIENT_PORT
from idskit.flows.records.direction import MIN_EPHEMERAL_PORT as MIN_EPHEMERAL_PORT
from idskit.flows.records.direction import SERVER_PORTS as SERVER_PORTS

LOGIN_SERVICES_BY_PORT = {
    21: "FTP", 22: "SSH", 23: "Telnet", 445: "SMB", 1433: "SQL Server", 3306: "MySQL",
    3389: "RDP", 5432: "PostgreSQL", 5900: "VNC",
}  # fmt: skip
# People log in to these, so a burst of short sessions is rare.
INTERACTIVE_LOGIN_PORTS = (21, 22, 23, 512, 513, 990, 2222, 2323, 3389, 5900, 5901, 5902, 8291)
# Software authenticates to these all day: mail, directories, file shares, databases and brokers.
SERVICE_LOGIN_PORTS = (
    25, 88, 110, 139, 143, 389, 445, 465, 554, 587, 636, 993, 995, 1080, 1433, 1521, 1883, 3306,
    5060, 5222, 5432, 5672, 5985, 5986, 6379, 8883, 27017,
)  # fmt: skip
WEB_PORTS = (80, 443)
ALTERNATE_WEB_PORTS = (3128, 8008, 8080, 8443)
DNS_PORTS = (53, 853)
DHCP_PORTS = (67, 68, 546, 547)
# Name, time and discovery services over UDP, which every host uses on a timer.
INFRASTRUCTURE_PORTS = (53, 123, 137, 138, 161, 162, 514, 1900, 3702, 5350, 5351, 5353, 5355)
VPN_PORTS = (500, 1194, 1701, 1723, 4500, 9993, 41641, 51820)
# Push, messaging, mail, device brokers and NAT traversal: long or periodic by design.
KEEPALIVE_PORTS = (
    110, 143, 465, 587, 853, 993, 995, 1883, 3478, 3479, 3480, 3481, 3544, 4070, 5060, 5061, 5222,
    5223, 5228, 5229, 5230, 5349, 5671, 8883, 19302,
)  # fmt: skip
# Unidirectional by design: syslog, flow export, statistics, mirroring and media.
STREAM_PORTS = (
    514, 2055, 2152, 4739, 4789, 5004, 6081, 6343, 8125, 8472, 9995, 9996, 12201, 37008,
)  # fmt: skip
# Services of a local network: directories, shares, printing, databases, monitoring and control.
LAN_SERVICE_PORTS = (
    22, 53, 88, 102, 111, 135, 139, 389, 445, 502, 515, 548, 554, 631, 636, 1433, 1514, 1521, 1883,
    1911, 2049, 2181, 2375, 2376, 2379, 2380, 2404, 3260, 3268, 3269, 3306, 3389, 4840, 5044, 5432,
    5601, 5666, 5672, 5900, 5985, 5986, 6379, 6443, 7680, 8009, 8086, 8530, 8531, 9090, 9092, 9100,
    9200, 9300, 9997, 10050, 10051, 10250, 11211, 20000, 27017, 44818, 47808,
)  # fmt: skip
