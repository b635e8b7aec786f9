"""Building and verifying the ONNX graph of a stored model."""

from idskit.contracts.errors import ModelError
from idskit.detector.detector import Detector
from idskit.workflows.deployment.graph import build_detector_graph
from idskit.workflows.deployment.inputs import check_row_independence
from idskit.workflows.deployment.verification import verify_graph
from idskit.workflows.models.repository import StoredModel
from idskit.workflows.models.verify import smoke_test_model

MAX_CAUSE_LENGTH = 200  # characters, from the end: ONNX's messages start with a source location


def build_verified_graph(model: StoredModel) -> tuple[bytes, float]:
    """Return the serialized graph of `model`, and its largest score difference from `model`."""
    manifest = model.bundle.manifest
    check_row_independence(manifest.inputs, model.ref)
    smoke_test_model(model)  # rejects an unsafe graph before the version converter parses it
    try:
        serialized = build_detector_graph(model).SerializeToString()
        return serialized, verify_graph(serialized, Detector(manifest, model.bundle.graphs))
    except Exception as error:  # the exceptions of ONNX and its runtime share no base class
        cause = " ".join(str(error).split())[-MAX_CAUSE_LENGTH:].rstrip(".")
        raise ModelError(
            f"The ONNX graph of {model.ref} does not reproduce the model: {cause}. "
            "Nothing was written. Export a bundle instead."
        ) from error
