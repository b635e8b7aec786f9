"""Editing a version's aliases, tags and notes, and deleting it. Its bundle is immutable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from idskit.contracts.errors import SettingError, create_unknown_name_error, format_name_list
from idskit.contracts.text import escape_surrogates
from idskit.workflows.models.references import find_version
from idskit.workflows.models.repository import ModelRepository
from idskit_registry import ModelVersion, RegistryReader
from idskit_registry import VersionNote as VersionNote  # re-exported for the report layer

ALIAS_PATTERN = re.compile(r"[^\W\d_][\w.-]{0,63}")  # never a version number: starts with a letter
TAG_PATTERN = re.compile(r"\w[\w.:=/+-]{0,63}")


@dataclass(frozen=True)
class AliasResult:
    """The versions that an alias points to after and before a change."""

    model: str | None  # None if the alias was removed
    alias: str  # NAME@alias
    previous: str | None


@dataclass(frozen=True)
class TagResult:
    """A version's tags after a change."""

    model: str
    tags: list[str]


@dataclass(frozen=True)
class NoteResult:
    """A version's notes after a change."""

    model: str
    user_notes: list[VersionNote]


@dataclass(frozen=True)
class DeleteResult:
    """The deleted version, and the newest remaining version of its model."""

    model: str
    newest: str | None  # None if no version remains


def set_alias(ref: str, alias: str, repository: ModelRepository) -> AliasResult:
    """Point NAME@`alias` at the version `ref`, replacing any previous target."""
    if not ALIAS_PATTERN.fullmatch(alias):
        raise SettingError(
            f"{alias!r} is not a valid alias. Use up to 64 letters, digits, dots, dashes and "
            "underscores, starting with a letter."
        )
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref)
        previous_version = store.reader.find_by_alias(version.name, alias)
        store.set_alias(version, alias)
    return AliasResult(
        version.ref, f"{version.name}@{alias}", previous_version.ref if previous_version else None
    )


def remove_alias(ref: str, alias: str, repository: ModelRepository) -> AliasResult:
    """Remove `alias` from `ref`. A bare model name selects the version that has the alias."""
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref if "@" in ref else f"{ref}@{alias}")
        if alias not in version.aliases:
            raise create_unknown_name_error(f"alias of {version.ref},", alias, version.aliases)
        store.remove_alias(version, alias)
    return AliasResult(None, f"{version.name}@{alias}", version.ref)


def add_tags(ref: str, tags: Sequence[str], repository: ModelRepository) -> TagResult:
    """Add `tags` to the version `ref`, and return all of its tags."""
    for tag in tags:
        if not TAG_PATTERN.fullmatch(tag):
            raise SettingError(
                f"{tag!r} is not a valid tag. Use up to 64 letters, digits and . : = / + - _, "
                "starting with a letter or digit."
            )
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref)
        store.add_tags(version, tags)
    return TagResult(version.ref, sorted({*version.tags, *tags}))


def remove_tags(ref: str, tags: Sequence[str], repository: ModelRepository) -> TagResult:
    """Remove `tags` from the version `ref`, and return its remaining tags."""
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref)
        for tag in tags:
            if tag not in version.tags:
                raise create_unknown_name_error(f"tag of {version.ref},", tag, version.tags)
        store.remove_tags(version, tags)
    return TagResult(version.ref, sorted({*version.tags} - {*tags}))


def add_note(ref: str, text: str, repository: ModelRepository) -> NoteResult:
    """Add a note to the version `ref`, and return all of its notes."""
    if not text.strip():
        raise SettingError("The note is empty. Pass its text in quotes.")
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref)
        store.add_note(version, escape_surrogates(text.strip()))
        return NoteResult(version.ref, store.reader.list_notes(version))


def remove_note(ref: str, number: int, repository: ModelRepository) -> NoteResult:
    """Remove note `number` (1-based) from the version `ref`, and return its remaining notes."""
    with repository.open_write_transaction() as store:
        version = find_version(store.reader, ref)
        if not 1 <= number <= len(store.reader.list_notes(version)):
            raise SettingError(
                f"{version.ref} has no note {number}. See idskit models show {version.ref}."
            )
        store.remove_note(version, number - 1)
        return NoteResult(version.ref, store.reader.list_notes(version))


def resolve_deletable_ref(ref: str, repository: ModelRepository) -> str:
    """Return `ref` as NAME@N, so that a concurrent registration cannot change its target."""
    with repository.open_read_transaction() as reader:
        return _find_unaliased_version(reader, ref).ref


def delete_version(ref: str, repository: ModelRepository) -> DeleteResult:
    """Delete the version `ref`. Raise SettingError if an alias points to it."""
    with repository.open_write_transaction() as store:
        version = _find_unaliased_version(store.reader, ref)
        store.delete_version(version)
        newest_version = store.reader.find_newest_version(version.name)
    return DeleteResult(version.ref, newest_version.ref if newest_version else None)


def _find_unaliased_version(reader: RegistryReader, ref: str) -> ModelVersion:
    version = find_version(reader, ref)
    newest_version = reader.find_newest_version(version.name)
    if "@" not in ref and newest_version and newest_version != version:
        raise SettingError(
            f"{ref} refers to {version.ref}, because the newer {newest_version.ref} has data "
            "leakage. Name the version to delete."
        )
    if version.aliases:
        alias_refs = format_name_list(f"{version.name}@{alias}" for alias in version.aliases)
        raise SettingError(
            f"{version.ref} is in use as {alias_refs}. "
            "Point the alias at another version first, or remove it: "
            f"idskit models alias {version.name} {version.aliases[0]} --remove"
        )
    return version
