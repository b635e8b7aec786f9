"""The public API for plugins.

This module imports no heavy library, so that registering a plugin is fast. The contracts and their
helpers are in `loaders`, `steps`, `models`, `estimators`, `networks`, `graphs` and `analyzers`.
The conformance checks are in `checks`.
"""

from idskit.contracts.errors import InputError, ModelError, SettingError
from idskit.contracts.hooks import API_VERSION, Component, Sample, hookimpl

__all__ = [
    "API_VERSION",
    "Component",
    "InputError",
    "ModelError",
    "Sample",
    "SettingError",
    "hookimpl",
]
