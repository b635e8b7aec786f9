"""Zeek logs of several kinds in one file, each record with its `_path`, as Zui and Zed export."""

from dataclasses import replace

import polars as pl

from idskit.sdk.loaders import Identity, RecordMapping
from idskit_loaders.zeek import ZeekLoader
from idskit_loaders.zeek_records import (
    ZeekDnsLoader,
    ZeekHttpLoader,
    ZeekSshLoader,
    ZeekSslLoader,
)

RECORD_LOADERS_BY_PATH = {
    "dns": ZeekDnsLoader,
    "http": ZeekHttpLoader,
    "ssl": ZeekSslLoader,
    "ssh": ZeekSshLoader,
}

_path = pl.col("_path").str.normalize("NFKC").str.to_lowercase().str.strip_chars(".")


class MixedZeekLoader(ZeekLoader):
    """Read the `conn` records as flows, and those of the application logs in the same pass."""

    columns = (*ZeekLoader.columns, Identity("_path"))
    flows_are = _path.str.contains(r"(^|_)conn($|_)")  # also conn_long and open_conn
    record_columns = tuple(
        column
        for loader in RECORD_LOADERS_BY_PATH.values()
        for column in loader.columns
        if not any(flow_column.name == column.name for flow_column in ZeekLoader.columns)
    )

    def get_record_mappings(self) -> tuple[RecordMapping, ...]:
        """Return the mappings of the dns, http, ssl and ssh records."""
        return tuple(
            replace(loader.record_mapping, selector=_path == path)
            for path, loader in RECORD_LOADERS_BY_PATH.items()
        )
