"""Loader for UNSW-NB15: the four headerless raw files, and the training and test partitions."""

import polars as pl

from idskit.sdk.loaders import (
    Category,
    Conversion,
    Identity,
    Label,
    Number,
    Seconds,
    Serial,
    TableLoader,
    Time,
    common,
)
from idskit_loaders.argus import parse_protocol
from idskit_loaders.services import normalize_service

# Column order of the raw files, with the names that the partitions use.
# The prefix `s` means source, and `d` means destination.
RAW_FILE_COLUMNS = (
    Identity("srcip"),
    Serial("sport"),
    Identity("dstip"),
    Number("dsport"),  # hexadecimal in some rows
    Category("proto"),
    Category("state"),
    Seconds("dur"),
    *map(Number, ("sbytes", "dbytes", "sttl", "dttl", "sloss", "dloss")),
    Category("service"),
    *map(Number, ("sload", "dload", "spkts", "dpkts", "swin", "dwin", "stcpb", "dtcpb")),
    Number("smean", "smeansz"),
    Number("dmean", "dmeansz"),
    Number("trans_depth"),
    Number("response_body_len", "res_bdy_len"),
    *map(Number, ("sjit", "djit")),  # milliseconds
    Time("stime"),
    Time("ltime"),
    Number("sinpkt", "sintpkt"),  # milliseconds
    Number("dinpkt", "dintpkt"),
    *map(Number, ("tcprtt", "synack", "ackdat", "is_sm_ips_ports", "ct_state_ttl")),
    *map(Number, ("ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd")),
    # Counts over the last 100 connections.
    *map(Number, ("ct_srv_src", "ct_srv_dst", "ct_dst_ltm", "ct_src_ltm", "ct_src_dport_ltm")),
    *map(Number, ("ct_dst_sport_ltm", "ct_dst_src_ltm")),
    Label("attack_cat"),
    Label("label"),
)
BYTE_COUNT_ASSUMPTION = (
    "UNSW-NB15 does not specify the layer of its byte counts; they are assumed to be IP bytes."
)

_protocol = parse_protocol(pl.col("proto"))


class UnswLoader(TableLoader):
    """Read raw and partitioned UNSW-NB15 files."""

    title = "a UNSW-NB15 file"
    # `id` leaks the label, because the partitions are sorted by class.
    columns = (*RAW_FILE_COLUMNS, Number("rate"), Label("id"))
    signature = ("sttl", "dttl", "sload", "ct_state_ttl", "ct_srv_src")
    orders = (tuple(column.name for column in RAW_FILE_COLUMNS),)
    labels = ("label", "attack_cat")
    synonyms = (("Backdoor", "Backdoors"),)
    common = {
        "start": "stime",
        "src": "srcip",
        "sport": common.port(pl.col("sport"), _protocol),
        "dst": "dstip",
        "dport": common.port(pl.col("dsport"), _protocol),
        "protocol": _protocol,
        "duration": "dur",
        "src_packets": "spkts",
        "dst_packets": "dpkts",
        "src_ip_bytes": Conversion(pl.col("sbytes"), BYTE_COUNT_ASSUMPTION),
        "dst_ip_bytes": Conversion(pl.col("dbytes"), BYTE_COUNT_ASSUMPTION),
        "service": normalize_service(pl.col("service")),
    }
