"""Migrating bundle formats 1 and 2, whose manifest lacks the build of the training files.

The format's loader infers it from what the bundle records. No score depends on it.
"""

from typing import Any

from idskit.contracts.builds import TrainingSummary
from idskit.contracts.catalog import get_catalog
from idskit.detector.manifest import Manifest


def add_inferred_build(manifest: Manifest, record: dict[str, Any]) -> Manifest:
    """Return `manifest` with the build that it and `record` determine, if they do."""
    schema = manifest.inputs
    if schema.view != "native" or not schema.meanings:  # builds imply columns with meanings
        return manifest
    if not (loader := get_catalog().get_loaders().get(schema.format)):
        return manifest
    files = [file for file in record["training_files"] if file["rows"]]
    numeric_indices = {
        name: index for index, (name, kind) in enumerate(schema.kinds.items()) if kind == "number"
    }
    summary = TrainingSummary(
        dialects=[file["dialect"] for file in files],
        attack_types={label for file in files for label in file["labels"]},
        notes=record["notes"],
        quantiles={name: manifest.profile[name].edges for name in numeric_indices},
        benign_rows={
            name: [row[index] for row in manifest.references]
            for name, index in numeric_indices.items()
        },
    )
    inputs = schema.model_copy(update={"build": loader.infer_build(summary)})
    return manifest.model_copy(update={"inputs": inputs.select_columns(list(schema.kinds))})
