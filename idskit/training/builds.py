"""The exporter build of the training files, and the features that it excludes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from idskit.contracts.builds import Build, group_differing_columns
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.loader import MIXED, Profile
from idskit.flows.enrichment import host_features
from idskit.flows.inputs.input_file import InputFile


@dataclass(frozen=True)
class BuildSelection:
    """The build that a model records, the features that remain, and notes on the others."""

    build: Build | None
    feature_names: list[str]
    notes: list[str]


def check_profile(file: InputFile, first_file: InputFile | None, profile: Profile | None) -> None:
    """Raise `InputError` if `file` is not in `profile`, or needs one to match `first_file`."""
    if profile and file.format != profile.format:
        raise InputError(
            f"{file.name} is {file.loader.title}, which does not have the columns of the profile "
            f"{profile.format}. Omit --profile and --build, or omit the file."
        )
    for capture, export in permutations(
        [file, first_file] if first_file and not profile else [], 2
    ):
        if any(item.format == export.format for item in capture.source_loader.profiles):
            raise InputError(
                f"{capture.name} is {capture.loader.title}, and {export.name} is "
                f"{export.loader.title}. To train on both, use --profile {export.format}, "
                "or --features common."
            )


def select_build_features(
    files: Sequence[InputFile],
    feature_names: Sequence[str],
    included_columns: Collection[str],
    *,
    is_for_profile: bool,
    stated_build_name: str | None,
) -> BuildSelection:
    """Return the native features of `files` that have one definition, which a capture can match.

    `included_columns` are always kept. With `is_for_profile`, the features
    are also limited to the format's `profile_features`.
    """
    loader, notes = files[0].loader, []
    names = list(feature_names)
    requested_names = {
        column.name
        for column in files[0].table.columns
        if any(map(column.has_name, included_columns))
    }

    def exclude_columns(excluded_names: Collection[str], reason: str) -> None:
        if excluded := [name for name in names if name in set(excluded_names) - requested_names]:
            notes.append(
                f"Excluded columns {reason}: {format_name_list(excluded, 7)}. "
                "To keep one, name it with --with."
            )
            names[:] = [name for name in names if name not in excluded]

    if is_for_profile and loader.profile_features:
        kept_names = {*loader.profile_features, *host_features.FEATURE_EXPRESSIONS}
        exclude_columns(set(names) - kept_names, "that a capture does not determine")
    file_builds = {
        file: build for file in files if (build := _get_file_build(file, stated_build_name))
    }
    if not file_builds:
        return BuildSelection(None, names, notes)

    definitions: dict[str, set[str]] = defaultdict(set)
    for build in file_builds.values():
        for name, text in build.definitions.items():
            definitions[name].add(text)
    build_names = _order_build_names(file_builds)
    shared_definitions = {
        name: min(texts)
        for name, texts in definitions.items()
        if len(texts) == 1 and MIXED not in texts
    }
    exclude_columns(
        definitions.keys() - shared_definitions.keys(),
        f"that differ between the files' builds ({', '.join(build_names)})",
    )
    uncertain_paths = [file.name for file, build in file_builds.items() if not build.is_certain]
    if uncertain_paths and len(shared_definitions) < len(definitions):
        notes.append(
            f"The build of {format_name_list(uncertain_paths, 3)} is only probable. "
            "If all files are from one build, name it with --build."
        )
    differences = group_differing_columns(
        shared_definitions, loader.builds[build_names[0]].definitions
    )
    exclude_columns(
        {name for group in differences.values() for name in group},
        "that cannot be reproduced from a capture",
    )
    build = Build(build_names, shared_definitions).select_columns(names)
    return BuildSelection(build, names, notes)


def _get_file_build(file: InputFile, stated_name: str | None) -> Build | None:
    """Return the file's build, taking `stated_name` where the file leaves that possible."""
    build = file.get_build()
    if not stated_name:
        return build
    stated_build = file.loader.builds[stated_name]
    if build and stated_name in build.names:
        return replace(stated_build, definitions=stated_build.definitions | build.definitions)
    if build and build.is_certain:
        raise InputError(
            f"{file.name} is from build {build.title}, not {stated_name}. Omit or correct --build."
        )
    return stated_build


def _order_build_names(file_builds: dict[InputFile, Build]) -> tuple[str, ...]:
    """Return the builds that could have written every file, or else all, by descending rows."""
    row_counts: Counter[str] = Counter()
    for file, build in file_builds.items():
        row_counts.update(dict.fromkeys(build.names, file.read_stats.rows))
    names = [name for name, _ in row_counts.most_common()]
    shared_names = [
        name for name in names if all(name in build.names for build in file_builds.values())
    ]
    return tuple(shared_names or names)
