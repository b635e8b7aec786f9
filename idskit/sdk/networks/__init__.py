"""Support for Keras 3 architectures: subclass `Network` and implement `hidden`.

Import `keras` from this module. It loads on first use, with its backend's start-up logs suppressed.
"""

from idskit.sdk.networks.network import Network, NoveltyNetwork, PretrainedNetwork
from idskit.sdk.networks.phases import Phase, Schedule
from idskit.sdk.networks.runtime import Model, Tensor, keras

__all__ = [
    "Model",
    "Network",
    "NoveltyNetwork",
    "Phase",
    "PretrainedNetwork",
    "Schedule",
    "Tensor",
    "keras",
]
