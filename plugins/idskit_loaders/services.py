"""The `service` context field, with the names that Zeek uses."""

import polars as pl

SERVICE_ALIASES = {"tls": "ssl", "ftp_control": "ftp", "failed": None, "unknown": None}
# nDPI's protocol ids, which are stable between its versions.
NDPI_SERVICES = {
    1: "ftp", 2: "pop3", 3: "smtp", 4: "imap", 5: "dns", 7: "http", 9: "ntp", 14: "snmp",
    18: "dhcp", 77: "telnet", 88: "rdp", 91: "ssl", 92: "ssh", 188: "quic",
}  # fmt: skip


def normalize_service(name: pl.Expr) -> pl.Expr:
    """Return each application protocol `name` in lowercase, or null if it is unidentified."""
    return name.str.to_lowercase().replace(SERVICE_ALIASES)


def get_ndpi_service(protocol_id: pl.Expr) -> pl.Expr:
    """Return the service of each `protocol_id`, which is nDPI's master.application number."""
    master_id = protocol_id.cast(pl.Int64, strict=False)
    return master_id.replace_strict(NDPI_SERVICES, default=None, return_dtype=pl.String)
