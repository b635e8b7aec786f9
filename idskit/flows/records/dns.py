"""The IANA numbers of DNS record types and response codes."""

import polars as pl

QUERY_TYPES = {
    "A": 1, "NS": 2, "MD": 3, "MF": 4, "CNAME": 5, "SOA": 6, "MB": 7, "MG": 8, "MR": 9, "NULL": 10,
    "WKS": 11, "PTR": 12, "HINFO": 13, "MINFO": 14, "MX": 15, "TXT": 16, "RP": 17, "AFSDB": 18,
    "X25": 19, "ISDN": 20, "RT": 21, "NSAP": 22, "NSAPPTR": 23, "SIG": 24, "KEY": 25, "PX": 26,
    "GPOS": 27, "AAAA": 28, "LOC": 29, "NXT": 30, "SRV": 33, "ATMA": 34, "NAPTR": 35, "KX": 36,
    "CERT": 37, "A6": 38, "DNAME": 39, "OPT": 41, "APL": 42, "DS": 43, "SSHFP": 44, "IPSECKEY": 45,
    "RRSIG": 46, "NSEC": 47, "DNSKEY": 48, "DHCID": 49, "NSEC3": 50, "NSEC3PARAM": 51, "TLSA": 52,
    "HIP": 55, "CDS": 59, "CDNSKEY": 60, "SVCB": 64, "HTTPS": 65, "SPF": 99, "TKEY": 249,
    "TSIG": 250, "IXFR": 251, "AXFR": 252, "MAILB": 253, "MAILA": 254, "ANY": 255, "*": 255,
    "URI": 256, "CAA": 257,
    "NB": 32, "NBSTAT": 33,  # NetBIOS name service, which Zeek logs as DNS
}  # fmt: skip
RESPONSE_CODES = {
    "NOERROR": 0, "FORMERR": 1, "SERVFAIL": 2, "NXDOMAIN": 3, "NOTIMP": 4, "REFUSED": 5,
    "YXDOMAIN": 6, "YXRRSET": 7, "NXRRSET": 8, "NOTAUTH": 9, "NOTZONE": 10, "BADVERS": 16,
    "BADSIG": 16, "BADKEY": 17, "BADTIME": 18, "BADMODE": 19, "BADNAME": 20, "BADALG": 21,
    "BADTRUNC": 22, "BADCOOKIE": 23,
}  # fmt: skip


def parse_query_type(text: pl.Expr) -> pl.Expr:
    """Return the number of each record type in `text`, such as "TXT", "16" or "TYPE16"."""
    return _parse_code(text, QUERY_TYPES)


def parse_response_code(text: pl.Expr) -> pl.Expr:
    """Return the number of each response code in `text`, such as "NXDOMAIN" or "3"."""
    return _parse_code(text, RESPONSE_CODES)


def _parse_code(text: pl.Expr, numbers_by_name: dict[str, int]) -> pl.Expr:
    names = text.drop_nulls().unique(maintain_order=True)
    numbers = pl.coalesce(
        names.str.to_uppercase().replace_strict(
            numbers_by_name, default=None, return_dtype=pl.Int32
        ),
        # Zeek writes an unassigned code as "query-65399" or "unknown-12".
        names.str.extract(r"(?i)^(?:type|[a-z]+-)?(\d+)(?:[.,]0+)?$").cast(pl.Int32, strict=False),
    )
    return text.replace_strict(names, numbers, default=None, return_dtype=pl.Int32)
