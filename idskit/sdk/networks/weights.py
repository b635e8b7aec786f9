"""A network's weights as bytes, for a later warm start. The exported graph has merged layers."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from idskit.contracts.errors import ModelError
from idskit.sdk.networks.phases import Phase

WEIGHT_DTYPE = np.dtype("<f4")


def serialize_weights(phases: Sequence[Phase]) -> bytes:
    """Return one line with the variables' shapes, followed by their values."""
    variables = _list_variables(phases)
    values = (variable.numpy().astype(WEIGHT_DTYPE).tobytes() for variable in variables)
    return b"".join([_format_shapes(variables), *values])


def assign_weights(phases: Sequence[Phase], serialized: bytes) -> None:
    """Set the variables to a result of `serialize_weights`, or raise `ModelError`."""
    variables, stream = _list_variables(phases), io.BytesIO(serialized)
    shapes, data = stream.readline(), stream.read()
    sizes = [int(np.prod(variable.shape)) for variable in variables]
    if shapes != _format_shapes(variables) or len(data) != sum(sizes) * WEIGHT_DTYPE.itemsize:
        raise ModelError(
            "The stored weights do not have the shapes of this network's layers. Use the settings "
            "and the plugin version that they were trained with, or omit --warm-start."
        )
    arrays = np.split(np.frombuffer(data, WEIGHT_DTYPE), np.cumsum(sizes)[:-1])
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array.reshape(variable.shape).astype(variable.dtype))


def _list_variables(phases: Sequence[Phase]) -> list[Any]:
    """Return each variable once, in an order that does not depend on which layers are frozen."""
    models = (model for phase in phases for model in (phase.frozen_encoder, phase.model) if model)
    return list({id(variable): variable for model in models for variable in model.weights}.values())


def _format_shapes(variables: Sequence[Any]) -> bytes:
    return f"{[list(variable.shape) for variable in variables]}\n".encode()
