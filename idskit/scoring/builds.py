"""The part of the compatibility check that concerns exporter builds and profiles of captures."""

import shlex

from idskit.contracts.builds import group_differing_columns
from idskit.contracts.errors import format_name_list
from idskit.contracts.loader import Profile
from idskit.detector.manifest import Schema
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.profiles import format_profile, list_profiles


def get_model_profile(schema: Schema) -> Profile | None:
    """Return the profile that computes the model's columns from a capture, if one exists."""
    profile = Profile(schema.format, schema.build.names[0] if schema.build else "")
    return profile if schema.view == "native" and profile in list_profiles() else None


def describe_unknown_build(file: InputFile, schema: Schema) -> str | None:
    """Return the refusal for a capture that could be read in the model's format, given a build."""
    profiles = [item for item in file.source_loader.profiles if item.format == schema.format]
    if not profiles or schema.build:
        return None
    return (
        f"the model needs the columns of {schema.title}, but its record does not show that one of "
        f"the builds {', '.join(item.variant for item in profiles)} wrote its training files.\n"
        "Retrain it on the files of one of these builds, and name that with --build if they do "
        "not show it."
    )


def describe_uncomputable_columns(profile: Profile, names: list[str]) -> str:
    """Return the refusal for a model that needs `names`, which `profile` does not compute."""
    return (
        f"the model needs {format_name_list(names, 7)}, which cannot be reproduced from a "
        f"capture.\nRetrain it with --profile {profile.format}, which leaves out such columns, "
        "and do not add them with --with."
    )


def find_build_conflict(file: InputFile, schema: Schema) -> str | None:
    """Return the refusal for a file whose build computes one of the model's columns differently."""
    build, differences = file.get_build(), _find_differences(file, schema)
    if not (differences and build and schema.build):
        return None
    names = [name for group in differences.values() for name in group]
    if file.profile:
        return describe_uncomputable_columns(file.profile, names)
    if not (build.is_certain and schema.build.is_certain):
        return None
    causes = "".join(f"\n- {cause}." for cause in _describe_differences(differences))
    return (
        f"it is from build {build.title}, and the model's training files are from "
        f"{schema.build.title}. Columns with the same name have different meanings.{causes}\n"
        "No exact conversion exists. Train on files of this build, use a model trained with "
        f"--features common, or train with --without {shlex.quote(','.join(names))}."
    )


def get_build_notes(file: InputFile, schema: Schema) -> list[str]:
    """Return what the report says about the profile or the build of a compatible `file`."""
    build, model_build = file.get_build(), schema.build
    if file.profile:
        note = f"Metered in the model's profile: {format_profile(file.profile)}."
        if model_build and model_build.names[1:]:
            note += f" The model's columns are also those of {', '.join(model_build.names[1:])}."
        return [note, model_build.caveat] if model_build and model_build.caveat else [note]
    if not (build and model_build):
        return []
    origin = f"The file appears to be from build {build.title}, and the training files from "
    if differences := _find_differences(file, schema):
        causes = " ".join(f"{cause}." for cause in _describe_differences(differences))
        return [f"{origin}{model_build.title}, so some columns differ. {causes}"]
    if set(build.names).isdisjoint(model_build.names):
        return [
            f"{origin}{model_build.title}. They compute the model's columns alike, but may divide "
            "connections into flows differently."
        ]
    return []


def _find_differences(file: InputFile, schema: Schema) -> dict[tuple[str, str], list[str]]:
    """Return the model's columns that differ, by their definitions in training and in `file`."""
    if not (schema.build and (build := file.get_build())):
        return {}
    return group_differing_columns(schema.build.definitions, build.definitions)


def _describe_differences(differences: dict[tuple[str, str], list[str]]) -> list[str]:
    return [
        f"{format_name_list(names, 3)}: in this file {file_text}; in training {training_text}"
        for (training_text, file_text), names in differences.items()
    ]
