"""The loader declarations that the shared readers use, and ARFF with any loader."""

import pytest

from idskit.sdk.checks import common_flows
from idskit.sdk.loaders import Number, TableLoader
from tests.support import read_flows, run_cli, write_input_file

NFCAPD_HINT = "is an nfcapd file. Export it with `nfdump -o csv` or `-o json`."
ALIGNED_TEXT = b"first   second   third\n1       2        3\n"


class CounterLoader(TableLoader):
    title = "a counter log"
    columns = (Number("sent"), Number("received"))
    signature = ("sent", "received")
    common = {"src_packets": "sent", "dst_packets": "received"}  # noqa: RUF012


class PrefixedLoader(CounterLoader):
    header_prefixes = ("!names",)


@pytest.mark.parametrize(
    ("loader", "prefix"), [(CounterLoader(), "#fields"), (PrefixedLoader(), "!names")]
)
def test_header_prefix_is_not_a_column(tmp_path, loader, prefix):
    path = write_input_file(tmp_path, f"{prefix}\tsent\treceived\n1\t2\n")
    assert common_flows(loader, path).rows() == [(1, 1, 2)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\x0c\xa5\x01\x00", NFCAPD_HINT),
        (b"\xa5\x0c\x00\x01", NFCAPD_HINT),
        (ALIGNED_TEXT, "Export it with a separator: `ra -c ,` or `nfdump -o csv`."),
    ],
)
def test_error_for_unclaimed_file_has_loaders_hint(tmp_path, content, expected):
    run_cli("inspect", write_input_file(tmp_path, content)).assert_failure(expected)


def test_arff_comments_and_directives_are_not_records(tmp_path):
    header = "@relation r\n@attribute 'orig_pkts' real\n@ATTRIBUTE resp_pkts real\n@data\n"
    frame, stats = read_flows(write_input_file(tmp_path, f"{header}1,2\n% a, b, c\n3,4\n"))
    assert frame.select("orig_pkts", "resp_pkts").rows() == [(1, 2), (3, 4)]
    assert (stats.dialect, stats.skipped) == ("commas, an ARFF header", 0)
