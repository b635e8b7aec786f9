"""The loader contract and its helpers."""

from idskit.contracts.builds import Build, TrainingSummary
from idskit.contracts.columns import (
    CasedCategory,
    Category,
    Code,
    Column,
    Identity,
    JsonText,
    Label,
    LocalTime,
    Number,
    Port,
    Seconds,
    Serial,
    Time,
    fold,
)
from idskit.contracts.loader import (
    ATTACK,
    BENIGN,
    LINE,
    MIXED,
    PACKET_SCHEMA,
    ROW,
    Batch,
    Conversion,
    Loader,
    Profile,
    ReadOptions,
    Source,
    Table,
)
from idskit.flows import limits
from idskit.flows.parsing.null_tokens import NUMERIC_NULL_WORDS
from idskit.flows.readers.base import FormatSpec, TableReader
from idskit.flows.readers.record_loader import RecordLoader
from idskit.flows.readers.record_mapping import RecordMapping
from idskit.flows.readers.table_loader import Glimpse, TableLoader
from idskit.flows.records import common, direction, dns
from idskit.flows.records.application import RECORD_COUNTER_NAMES, RECORD_SCHEMAS
from idskit.flows.records.mapping import Way, can_compute, computing, conversions
from idskit.flows.sources.second_pass import peek_source
from idskit.sdk.line_loader import LineLoader
from idskit.utils.ip_addresses import format_ipv6
from idskit.utils.prefetch import overlapped
from idskit.utils.rebatch import rebatch

__all__ = [
    "ATTACK",
    "BENIGN",
    "LINE",
    "MIXED",
    "NUMERIC_NULL_WORDS",
    "PACKET_SCHEMA",
    "RECORD_COUNTER_NAMES",
    "RECORD_SCHEMAS",
    "ROW",
    "Batch",
    "Build",
    "CasedCategory",
    "Category",
    "Code",
    "Column",
    "Conversion",
    "FormatSpec",
    "Glimpse",
    "Identity",
    "JsonText",
    "Label",
    "LineLoader",
    "Loader",
    "LocalTime",
    "Number",
    "Port",
    "Profile",
    "ReadOptions",
    "RecordLoader",
    "RecordMapping",
    "Seconds",
    "Serial",
    "Source",
    "Table",
    "TableLoader",
    "TableReader",
    "Time",
    "TrainingSummary",
    "Way",
    "can_compute",
    "common",
    "computing",
    "conversions",
    "direction",
    "dns",
    "fold",
    "format_ipv6",
    "limits",
    "overlapped",
    "peek_source",
    "rebatch",
]
