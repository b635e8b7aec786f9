"""Detection of records in which an IP address is only partly written."""

from collections.abc import Sequence

import polars as pl

from idskit.contracts.loader import Batch

PARTIAL_ADDRESS_CAUSE = "an incomplete IP address"
# Host names, MAC addresses and integers that stand for addresses do not match.
_PARTIAL_ADDRESS = (
    r"^([0-9]{1,3}\.([0-9]{1,3}(\.[0-9]{1,3})?\.?)?|[0-9a-fA-F]{4}:([0-9a-fA-F]{1,4}:?){0,6})$"
)
_DECIMAL_NUMBER = r"^-?[0-9]+(\.[0-9]+)?(e-[0-9]+)?$"


def skip_partial_addresses(batch: Batch, address_columns: Sequence[str]) -> Batch:
    """Return `batch` with the records skipped that have an address such as "10.0."."""
    columns = pl.DataFrame([batch.frame[name].cast(pl.String) for name in address_columns])
    cells = pl.concat(columns.get_columns())
    addresses = cells[cells.hash().arg_unique()]
    if (partial := addresses.filter(addresses.str.contains(_PARTIAL_ADDRESS))).is_empty():
        return batch
    # A record whose addresses are all numbers is from a table that scaled them, as to 0.25.
    is_partial = pl.any_horizontal(pl.all().is_in(partial.implode())) & ~pl.all_horizontal(
        pl.all().str.contains(_DECIMAL_NUMBER).fill_null(True)
    )
    causes = pl.when(is_partial).then(pl.lit(PARTIAL_ADDRESS_CAUSE))
    return batch.skipping(columns.select(causes).to_series())
