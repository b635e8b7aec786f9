"""Selection of the profile in which a capture is read: another format's columns, and its build."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import SettingError, create_unknown_name_error
from idskit.contracts.loader import Profile, ReadOptions
from idskit.flows.inputs.discovery import Input, InputCollection
from idskit.flows.sources.pipes import is_pipe


def list_profiles() -> list[Profile]:
    """Return the profiles that any loader computes."""
    loaders = get_catalog().get_loaders()
    profiles = (profile for loader in loaders.values() for profile in loader.profiles)
    return [profile for profile in dict.fromkeys(profiles) if profile.format in loaders]


def resolve_profile(
    format_name: str | None,
    build_name: str | None,
    paths: Sequence[Input] = (),
    options: ReadOptions = ReadOptions(),
) -> Profile | None:
    """Return the profile that the user named by its format, its build or both; None for neither.

    The default build is that of the first file in `paths` that shows one, or else the format's.
    """
    if not (format_name or build_name):
        return None
    profiles = list_profiles()
    if format_name:
        format_names = {profile.format for profile in profiles}
        if format_name not in format_names:
            raise create_unknown_name_error("profile", format_name, format_names)
        profiles = [profile for profile in profiles if profile.format == format_name]
    profiles_by_build = {profile.variant: profile for profile in profiles if profile.variant}
    if not build_name:
        if not profiles_by_build:
            return profiles[0]
        default_name = next(iter(get_catalog().get_loaders()[profiles[0].format].builds))
        build_name = _detect_build_name(profiles[0].format, paths, options) or default_name
    if not profiles_by_build:
        raise SettingError(f"The profile {format_name} has no builds. Omit --build.")
    if build_name not in profiles_by_build:
        raise create_unknown_name_error("build", build_name, profiles_by_build)
    return profiles_by_build[build_name]


def format_profile(profile: Profile) -> str:
    """Return the name of `profile` for a message."""
    return profile.format + (f", build {profile.variant}" if profile.variant else "")


def _detect_build_name(
    format_name: str, paths: Sequence[Input], options: ReadOptions
) -> str | None:
    if not (paths := [path for path in paths if not is_pipe(path)]):
        return None
    with closing(iter(InputCollection(paths, replace(options, profile=None)))) as files:
        for file in files:
            build = file.get_build()
            if file.format == format_name and build and not build.names[1:]:
                return build.names[0]
    return None
