"""The bundle format: a ZIP archive of a detector and its training record, with no Python code."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError

from idskit.contracts.errors import ModelError
from idskit.detector import validation
from idskit.detector.format_1 import migrate_manifest
from idskit.detector.format_2 import add_inferred_build
from idskit.detector.manifest import Manifest

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 1 << 30  # total over all members
MAX_JSON_MEMBER_BYTES = 128 << 20  # parsed JSON uses many times its serialized size
INDEX_MEMBER, MANIFEST_MEMBER, RECORD_MEMBER = "bundle.json", "manifest.json", "record.json"
TRAINING_STATE_PREFIX = "training/"
TRAINING_STATE_NAMES = ("model", "novelty", "lineage.json", "rows")
GRAPH_PRODUCER_NAME = "idskit"  # of the ONNX graphs that `models export` writes
# The first two fields of such a graph: its IR version and its producer name.
EXPORTED_GRAPH_HEAD = re.compile(rb"\x08.\x12\x06" + GRAPH_PRODUCER_NAME.encode(), re.DOTALL)
MALFORMED_BUNDLE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)


def _format_graph_member_name(graph_index: int) -> str:
    return f"graphs/{graph_index}.onnx"


@dataclass(frozen=True)
class Bundle:
    """A detector's manifest and serialized graphs, and its training record."""

    manifest: Manifest
    graphs: tuple[bytes, ...]
    record: dict[str, Any]
    name: str | None = None  # the model name at first registration; None in format 1
    # For a warm start, by TRAINING_STATE_NAMES. Scoring does not parse it.
    training_state: dict[str, bytes] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Return the bundle as a ZIP archive in the current format."""
        members = {
            MANIFEST_MEMBER: self.manifest.model_dump_json().encode(),
            RECORD_MEMBER: json.dumps(self.record).encode(),
            **{_format_graph_member_name(i): graph for i, graph in enumerate(self.graphs)},
            **{TRAINING_STATE_PREFIX + name: data for name, data in self.training_state.items()},
        }
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
        index = {"format_version": FORMAT_VERSION, "name": self.name, "sha256": hashes}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in {INDEX_MEMBER: json.dumps(index).encode(), **members}.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, archive_bytes: bytes, ref: str) -> Self:
        """Return the validated bundle, or raise a `ModelError` whose message names `ref`."""
        if EXPORTED_GRAPH_HEAD.match(archive_bytes):
            raise ModelError(
                f"{ref} is an exported ONNX graph, which only an ONNX runtime runs. "
                "For idskit, export the model to a bundle, such as NAME.idskit."
            )
        try:
            with zipfile.ZipFile(io.BytesIO(archive_bytes)) as archive:
                return cls._from_archive(archive, ref)
        except MALFORMED_BUNDLE_ERRORS as error:
            raise build_malformed_bundle_error(ref, error) from error

    @classmethod
    def _from_archive(cls, archive: zipfile.ZipFile, ref: str) -> Self:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ModelError(
                f"{ref} exceeds the uncompressed size limit of {MAX_UNPACKED_BYTES >> 30} GiB."
            )
        index = json.loads(_read_member(archive, INDEX_MEMBER))
        if type(version := index["format_version"]) is not int or version < 1:
            raise ValueError("format_version is not a positive integer")
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{ref} has bundle format {version}, and this idskit supports formats up to "
                f"{FORMAT_VERSION}. Upgrade idskit."
            )

        def read_verified_member(path: str) -> bytes:
            data = _read_member(archive, path)
            if hashlib.sha256(data).hexdigest() != index["sha256"][path]:
                raise ValueError(f"{path} does not match its hash")
            return data

        manifest_json = read_verified_member(MANIFEST_MEMBER)
        if version == 1:
            manifest_json = migrate_manifest(manifest_json)
        manifest = Manifest.model_validate_json(manifest_json)
        validation.validate_manifest(manifest)
        record = json.loads(read_verified_member(RECORD_MEMBER))
        validation.validate_record(record)
        if version < 3:
            manifest = add_inferred_build(manifest, record)
        graph_members = list(map(_format_graph_member_name, range(len(manifest.graphs))))
        expected_members = [INDEX_MEMBER, MANIFEST_MEMBER, RECORD_MEMBER, *graph_members]
        training_state = {
            name: read_verified_member(TRAINING_STATE_PREFIX + name)
            for name in TRAINING_STATE_NAMES
            if TRAINING_STATE_PREFIX + name in index["sha256"]
        }
        expected_members += [TRAINING_STATE_PREFIX + name for name in training_state]
        if sorted(archive.namelist()) != sorted(expected_members):
            raise ValueError("the archive members do not match the manifest")
        if not isinstance(name := index.get("name"), str | None):
            raise ValueError("name is not a string")
        graphs = tuple(map(read_verified_member, graph_members))
        return cls(manifest, graphs, record, name, training_state)


def _read_member(archive: zipfile.ZipFile, path: str) -> bytes:
    """Return a member's content, decompressing at most its declared size.

    `zipfile` bounds decompression only for deflate, and only if `read` is passed a size.
    """
    member_info = archive.getinfo(path)
    if member_info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{path} uses a compression method other than deflate")
    if path.endswith(".json") and member_info.file_size > MAX_JSON_MEMBER_BYTES:
        raise ValueError(f"{path} exceeds {MAX_JSON_MEMBER_BYTES >> 20} MiB")
    with archive.open(member_info) as file:
        return file.read(member_info.file_size)


def build_malformed_bundle_error(ref: str, error: Exception) -> ModelError:
    """Return the user-facing error for an exception raised while parsing the bundle `ref`."""
    cause = str(error)
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        cause = f"{field_path}: {first_error['msg']}".removeprefix(": ")
    elif isinstance(error, KeyError):
        cause = f"missing member or key: {error.args[0]}"
    return ModelError(
        f"{ref} is corrupt or is not an idskit bundle ({cause[:200]}). Export or train it again."
    )
