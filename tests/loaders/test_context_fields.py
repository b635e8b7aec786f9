"""The context fields of `Table.common`, which only analyzers use."""

import json

import polars as pl
import pytest

from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.common import CONTEXT_FIELDS
from idskit.flows.records.labels import LabelNormalizer
from idskit_loaders import SAMPLE_DIRECTORY
from tests.support import write_input_file


def read_context_fields(directory, content):
    for file in InputCollection([write_input_file(directory, content.encode())], ReadOptions()):
        assert not {column.name for column in file.get_columns("common")} & {*CONTEXT_FIELDS}
        batches = file.read_batches("common", [], LabelNormalizer(), CONTEXT_FIELDS)
        frame = pl.concat(batch.frame for batch in batches)
    return frame.select(name for name in CONTEXT_FIELDS if name in frame)


def test_zeek_service_and_internal_endpoints(tmp_path):
    flow = {"conn_state": "SF", "orig_pkts": 1, "id.resp_p": 22}
    context = {"service": "SSH", "local_orig": True, "local_resp": False, "history": "ShA"}
    json_text = f"{json.dumps(flow | context)}\n{json.dumps(flow)}\n"
    tsv_text = (
        "#fields\tconn_state\torig_pkts\tid.resp_p\tservice\tlocal_orig\tlocal_resp\thistory\n"
        "SF\t1\t22\tSSH\tT\tF\tShA\nSF\t1\t22\t-\t-\t-\t-\n"
    )
    for content in (json_text, tsv_text):
        expected = [("ssh", True, False, True, False), (None,) * 5]
        fields = read_context_fields(tmp_path, content).select(pl.exclude("^estimated_.*$"))
        assert fields.rows() == expected


def test_suricata_service(tmp_path):
    flow = json.loads((SAMPLE_DIRECTORY / "suricata").read_text().splitlines()[0])
    names = ["tls", "http", "failed", "unknown"]
    content = "".join(json.dumps(flow | {"app_proto": name}) + "\n" for name in names)
    services = read_context_fields(tmp_path, content)["service"]
    assert services.to_list() == ["ssl", "http", None, None]


@pytest.mark.parametrize(
    "content",
    [
        "L4_DST_PORT,IN_PKTS,L7_PROTO\n443,1,91.126\n53,1,5.0\n9,1,0\n",
        "src2dst_packets,dst2src_packets,application_name\n1,1,TLS.Web\n1,1,DNS\n1,1,Unknown\n",
        "sttl,dttl,service\n1,1,ssl\n1,1,dns\n1,1,-\n",
    ],
    ids=["netflow", "nfstream", "unsw-nb15"],
)
def test_service_of_other_exporters(tmp_path, content):
    assert read_context_fields(tmp_path, content)["service"].to_list() == ["ssl", "dns", None]


@pytest.mark.parametrize(
    ("totals", "expected"),
    [
        ("3,186,186", (3, 0, 144, 0)),
        ("2,120,0", (0, 2, 0, 92)),
        ("2,128,74", (1, 1, 60, 40)),
        ("6,348,186", (3, 3, 144, 120)),
        ("4,276,222", (3, 1, 180, 40)),
        ("100,137000,540", (9, 91, 414, 135186)),
    ],
    ids=["unanswered", "only-replies", "refused", "refused-3-times", "one-reset", "download"],
)
def test_argus_estimates(tmp_path, totals, expected):
    content = f"Proto,TotPkts,TotBytes,SrcBytes\ntcp,{totals}\n"
    assert read_context_fields(tmp_path, content).rows() == [expected]


def test_argus_with_packet_counts_has_no_estimates(tmp_path):
    content = "Proto,TotPkts,TotBytes,SrcBytes,SrcPkts\ntcp,2,128,74,1\n"
    assert read_context_fields(tmp_path, content).columns == []
