import hashlib
import json
import struct
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from idskit.contracts.errors import ModelError
from idskit.contracts.loader import ReadOptions
from idskit.detector.bundle import Bundle
from idskit.workflows.models.loading import load_model
from idskit.workflows.models.repository import ModelRepository
from idskit.workflows.scoring.score import ScoreRequest, score_inputs
from tests.support import run_cli, write_input_file


def rewrite_member(path, directory, name, transform):
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(directory / "changed", "w") as destination,
    ):
        for member in source.namelist():
            destination.writestr(
                member, transform(source.read(member)) if member == name else source.read(member)
            )
    return directory / "changed"


def test_modified_graph_is_rejected(office_bundle, tmp_path):
    path = rewrite_member(office_bundle, tmp_path, "graphs/0.onnx", lambda graph: graph[:-1] + b"!")
    run_cli("models", "show", path).assert_failure("does not match its hash")


def test_newer_format_is_rejected(office_bundle, tmp_path):
    def raise_format_version(index):
        return json.dumps(json.loads(index) | {"format_version": 99})

    run_cli(
        "models",
        "show",
        rewrite_member(office_bundle, tmp_path, "bundle.json", raise_format_version),
    ).assert_failure("Upgrade")


def replace_json_value(path, directory, name, keys, value):
    """Return the path of a copy with one JSON value replaced and the member hash updated."""
    with zipfile.ZipFile(path) as archive:
        parent = document = json.loads(archive.read(name))
        index = json.loads(archive.read("bundle.json"))
        members = {member: archive.read(member) for member in archive.namelist()}
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    members[name] = json.dumps(document).encode()
    index["sha256"][name] = hashlib.sha256(members[name]).hexdigest()
    with zipfile.ZipFile(directory / "edited", "w") as archive:
        for member, data in (members | {"bundle.json": json.dumps(index)}).items():
            archive.writestr(member, data)
    return directory / "edited"


@pytest.mark.parametrize(
    ("keys", "value", "expected_message"),
    [
        (["threshold"], 2, "threshold"),
        (["graphs"], ["one"], "too few graphs"),
        (["graphs"], ["one", "two", "three"], "members"),
        (["classes"], ["benign"], "classes"),
        (["benign_tail", "ranks", 0], 1, "benign scores"),
        (["benign_tail", "scores", 0], 7, "benign scores"),
        (["novelty", "scores"], [], "novelty scale"),
        (["references"], [], "reference"),
        (["references", 0, 0], 1e300, "reference"),
        (["inputs", "kinds", "proto"], "number", "encoding of proto does not match"),
        (["profile", "proto", "usual"], [99], "profile of proto"),
        (["profile", "duration", "usual"], [1], "profile of duration"),
        (["profile", "duration", "shares", 1], [1], "profile of duration"),
    ],
)
def test_inconsistent_manifest_is_rejected(
    office_bundle, synthetic_logs, tmp_path, keys, value, expected_message
):
    path = replace_json_value(office_bundle, tmp_path, "manifest.json", keys, value)
    run_cli("score", synthetic_logs[1], "--model", path).assert_failure(
        "is corrupt", expected_message
    )


@pytest.mark.parametrize(
    "keys",
    [
        ["metrics"],
        ["metrics", "detection_rate"],
        ["rows"],
        ["settings", "split"],
        ["outcomes", "curve"],
    ],
)
def test_record_with_wrong_types_is_rejected(office_bundle, tmp_path, keys):
    path = replace_json_value(office_bundle, tmp_path, "record.json", keys, "text")
    run_cli("models", "show", path).assert_failure("is corrupt")


def test_card_shows_only_training_commands(office_bundle, tmp_path):
    path = replace_json_value(
        office_bundle, tmp_path, "record.json", ["command"], ["echo", "surprise"]
    )
    assert "surprise" not in run_cli("models", "show", path).get_unwrapped_stdout()


def test_unexpected_member_is_rejected(office_bundle, tmp_path):
    path = write_input_file(tmp_path, office_bundle.read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../outside", "text")
    run_cli("models", "import", path).assert_failure("members")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("declared_size", [100, 200 << 20, 2 << 30])
def test_decompression_respects_size_limits(tmp_path, method, declared_size):
    with zipfile.ZipFile(tmp_path / "bomb", "w", method) as archive:
        archive.writestr("bundle.json", bytes(8 << 20))
    sizes = (struct.pack("<I", size) for size in (8 << 20, declared_size))
    data = (tmp_path / "bomb").read_bytes().replace(*sizes)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError):
            Bundle.from_bytes(data, "bomb")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_corrupt_byte_is_detected_or_has_no_effect(office_bundle):
    data = office_bundle.read_bytes()
    expected = Bundle.from_bytes(data, "m")
    rejected_count = 0
    for offset in [*range(0, len(data), len(data) // 50), *range(len(data) - 250, len(data))]:
        corrupted = bytearray(data)
        corrupted[offset] ^= 0x55
        try:
            assert Bundle.from_bytes(bytes(corrupted), "m") == expected
        except ModelError:
            rejected_count += 1
    assert rejected_count > 50


def test_non_finite_score_skips_the_row(synthetic_logs, office_bundle, tmp_path):
    bundle = Bundle.from_bytes(office_bundle.read_bytes(), "m")
    columns = list(bundle.manifest.encoder)
    selector = np.zeros((len(columns), len(bundle.manifest.classes)), np.float32)
    selector[columns.index("resp_pkts")] = 1
    graph = helper.make_graph(  # 0/0 for every flow without response packets
        [
            helper.make_node("MatMul", ["x", "selector"], ["n"]),
            helper.make_node("Div", ["n", "n"], ["y"]),
        ],
        "broken",
        *([helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])] for name in "xy"),
        [numpy_helper.from_array(selector, "selector")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    path = write_input_file(
        tmp_path, replace(bundle, graphs=(model.SerializeToString(), *bundle.graphs[1:])).to_bytes()
    )
    report = run_cli("score", synthetic_logs[1], "--model", path, "--json").parse_json()
    assert report["rows_skipped"] == synthetic_logs[1].read_text().count("\tS0\t")
    assert report["rows_read"] == 12_346


@pytest.mark.parametrize("view", ["native", "common"])
def test_report_is_independent_of_block_size(synthetic_logs, train_cached_bundle, tmp_path, view):
    model = str(train_cached_bundle(synthetic_logs[0], "--features", view))
    reports = []
    for block_bytes in (20_000, 8 << 20):
        output_path, options = tmp_path / "all.csv", ReadOptions(block_bytes=block_bytes)
        report = score_inputs(
            load_model(model, ModelRepository()),
            ScoreRequest([synthetic_logs[1]], output_path, include_all_flows=True, options=options),
        )
        reports.append((replace(report, seconds=0), output_path.read_bytes()))
    assert reports[0] == reports[1]
