import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from idskit.detector.graph import OnnxGraph
from idskit.sdk.networks.runtime import DeviceContext
from tests.models.networks import COLUMN_COUNT, SMALL_NETWORKS, make_job


@pytest.mark.slow
def test_each_network_trains_on_jax_alone_and_exports(tmp_path):
    pytest.importorskip("jax")
    process = subprocess.run(
        [sys.executable, "-m", "tests.models.networks", tmp_path],
        env={**os.environ, "KERAS_BACKEND": "jax"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
    assert (tmp_path / "backend").read_text() == "jax"
    validation = make_job().validation

    # One full fit was exported by a subprocess. The rest are exported here, which is faster.
    subprocess_output = OnnxGraph((tmp_path / "graph.onnx").read_bytes())(validation.x)
    np.testing.assert_allclose(subprocess_output, np.load(tmp_path / "native.npy"), atol=1e-5)
    for name, network in SMALL_NETWORKS.items():
        with np.load(tmp_path / f"{name}.npz") as arrays:
            jax_output, *weights = arrays.values()
        model = network.build_network(COLUMN_COUNT, len(validation.classes)).model
        model.set_weights(weights)
        exported = OnnxGraph(network.export_model(model, DeviceContext()).graph)(validation.x)
        np.testing.assert_allclose(exported, jax_output, atol=1e-5, err_msg=name)
        assert np.mean(exported.argmax(axis=1) == validation.y) > 0.9, name
