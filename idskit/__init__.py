"""Machine-learning network intrusion detection. See `docs/api.md` for the Python API."""

# ruff: noqa: F403, F405 - type checkers read the API's names from a star import

from importlib import import_module
from typing import TYPE_CHECKING

from idskit.contracts.errors import (
    ClusterError,
    IdskitError,
    InputError,
    MisfitError,
    ModelError,
    SettingError,
)
from idskit.offline import disable_telemetry

disable_telemetry()  # every entry point imports this package first, Dask workers included

__all__ = [
    "ClusterError",
    "CompareResult",
    "Detector",
    "ExperimentResult",
    "ExplainResult",
    "ExtractResult",
    "HostResult",
    "IdskitError",
    "InputError",
    "InspectResult",
    "MisfitError",
    "ModelCardResult",
    "ModelError",
    "ModelListResult",
    "ReportResult",
    "ScoreResult",
    "SettingError",
    "TrainResult",
    "TuneResult",
    "add_note",
    "add_tags",
    "calibrate",
    "check_plugins",
    "compare",
    "convert",
    "create_plugin",
    "delete_model",
    "demo",
    "experiment",
    "explain",
    "export_model",
    "extract",
    "host",
    "import_model",
    "inspect",
    "list_models",
    "list_plugins",
    "load",
    "remove_alias",
    "remove_note",
    "remove_tags",
    "score",
    "set_alias",
    "show_model",
    "train",
    "tune",
    "verify_models",
]

if TYPE_CHECKING:
    from idskit.api import *
else:

    def __getattr__(name):
        """Import the API on first use, so that `import idskit` loads no heavy library."""
        if name == "__version__":
            return import_module("importlib.metadata").version("idskit")
        if name not in __all__:
            raise AttributeError(f"module 'idskit' has no attribute {name!r}")
        from idskit.contracts.import_errors import translate_import_errors

        with translate_import_errors():
            return getattr(import_module("idskit.api"), name)

    def __dir__():
        return [*__all__, "__version__"]
