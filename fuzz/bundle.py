"""Fuzz bundle loading: python -m fuzz.bundle -max_total_time=60 -rss_limit_mb=2000

Each input encodes a mutation of a frozen bundle: of its zip file, or of a JSON or graph member with
the checksum updated. Opening, showing and scoring the result may raise only IdskitError.
"""

import hashlib
import io
import json
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

from fuzz.harness import run_fuzzer

with atheris.instrument_imports(include=["idskit"]):
    import idskit.detector.format_1
    import idskit.report.card  # noqa: F401  # imported lazily, so otherwise uninstrumented
    from idskit.contracts.errors import IdskitError
    from idskit.workflows.models.repository import StoredModel
    from idskit.workflows.models.verify import smoke_test_model
    from tests.support import run_cli

FROZEN_DIRECTORY = Path(__file__).parents[1] / "tests" / "frozen"
SEED_BUNDLES = [path.read_bytes() for path in sorted(FROZEN_DIRECTORY.glob("*/*.idskit"))]
EDGE_CASE_VALUES = (
    None, True, 0, 1, -1, 0.5, 10**30, 10**400, 1e300, -1e300, float("nan"), float("inf"),
    "", "text", "[/]\x1b\ud800", [], [0], [[]], ["text"], {}, {"key": 1},
)  # fmt: skip


def mutate_bytes(data, provider):
    """Return `data` with up to four bytes overwritten at an offset that `provider` selects."""
    offset = provider.ConsumeIntInRange(0, len(data) - 1)
    if provider.ConsumeBool():  # a zip file's central directory and a graph's inputs are at the end
        offset = len(data) - 1 - offset % min(400, len(data))
    patch = provider.ConsumeBytes(provider.ConsumeIntInRange(1, 4))
    return data[:offset] + patch + data[offset + len(patch) :]


def mutate_json_value(value, provider, depth=0):
    """Return `value` with one nested item deleted or replaced by an edge-case value."""
    is_leaf = not value or not isinstance(value, dict | list)
    if is_leaf or (depth and provider.ConsumeIntInRange(0, 5) == 5):
        return json.loads(json.dumps(provider.PickValueInList(list(EDGE_CASE_VALUES))))
    key = provider.PickValueInList(list(value if isinstance(value, dict) else range(len(value))))
    if provider.ConsumeIntInRange(0, 9) == 9:
        del value[key]
    else:
        value[key] = mutate_json_value(value[key], provider, depth + 1)
    return value


def build_mutated_bundle(provider):
    """Return the bytes of a seed bundle with the mutation that `provider` selects."""
    bundle_bytes = provider.PickValueInList(SEED_BUNDLES)
    with zipfile.ZipFile(io.BytesIO(bundle_bytes)) as archive:
        members = {member_name: archive.read(member_name) for member_name in archive.namelist()}
    if not (member_name := provider.PickValueInList([None, *members])):
        return mutate_bytes(mutate_bytes(bundle_bytes, provider), provider)
    if member_name.endswith(".json"):
        members[member_name] = json.dumps(
            mutate_json_value(json.loads(members[member_name]), provider)
        ).encode()
    else:
        members[member_name] = mutate_bytes(members[member_name], provider)
    if member_name != "bundle.json":
        bundle_index = json.loads(members["bundle.json"])
        bundle_index["sha256"][member_name] = hashlib.sha256(members[member_name]).hexdigest()
        members["bundle.json"] = json.dumps(bundle_index).encode()
    with zipfile.ZipFile(output_buffer := io.BytesIO(), "w") as archive:
        for member_name, data in members.items():
            archive.writestr(member_name, data)
    return output_buffer.getvalue()


def fuzz_bundle(data, path):
    """Write the bundle that `data` encodes to `path`, then open, score, show and verify it."""
    path.write_bytes(build_mutated_bundle(atheris.FuzzedDataProvider(data)))
    with suppress(IdskitError):
        model = StoredModel.from_file(path)
        run_cli("score", FROZEN_DIRECTORY / "flows.log", "--model", path, "--false-alarms", 0.01)
        run_cli("models", "show", path)
        run_cli("models", "show", path, "--json")
        smoke_test_model(model)
        model.to_new_version()


if __name__ == "__main__":
    run_fuzzer(fuzz_bundle, (random.Random(seed).randbytes(24) for seed in range(100)))
