import tempfile
from pathlib import Path

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from idskit.contracts.loader import SKIP_CAUSE
from idskit.flows.sources.file import open_source
from idskit.sdk.loaders import LINE, Category, LineLoader, Number, ReadOptions
from tests.support import write_input_file


class KeyValueLoader(LineLoader):
    title = "a key=value log"
    columns = (Number("sent"), Number("received"), Category("state"))
    signature = ("sent", "received")
    optional_keys = ("state",)

    def parse(self, line):
        return None if line.startswith("#") else dict(pair.split("=") for pair in line.split())


# Line -> its value of `sent`, its skip cause, or None if it is not a record.
EXPECTED_BY_LINE = {
    "sent=1 received=2": 1.0,
    "received=2 other=\u2028 sent=3 state=open": 3.0,
    "sent=4": "no received",
    "sent=x received=2": "sent is not a number",
    "sent=5 rec": "a line that cannot be read",
    "# a comment": None,
    " ": None,
}


@given(
    st.lists(st.sampled_from(list(EXPECTED_BY_LINE))),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 200),
)
def test_every_record_is_returned_or_skipped_with_its_line_number(lines, line_ending, block_bytes):
    lines = ["sent=1 received=2", *lines]
    with tempfile.TemporaryDirectory() as directory:
        path = write_input_file(Path(directory), "\ufeff" + line_ending.join(lines))
        with open_source(str(path)) as source:
            table = KeyValueLoader().open(source, ReadOptions(block_bytes=block_bytes))
            batches = list(table.read(["sent", "state"]))
    valid = pl.concat(batch.frame for batch in batches).select(LINE, "sent").rows()
    skipped = pl.concat(batch.skipped for batch in batches).select(LINE, SKIP_CAUSE).rows()
    expected = {
        line_number: EXPECTED_BY_LINE[line]
        for line_number, line in enumerate(lines, 1)
        if EXPECTED_BY_LINE[line]
    }
    assert dict(valid + skipped) == expected
