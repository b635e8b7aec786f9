"""User-facing errors. Each message states the cause, then the next step."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_CHOICE_COUNT = 30


class IdskitError(Exception):
    """The base class of errors that the user can correct."""


class InputError(IdskitError):
    """An input file is unreadable, or unsuitable for the requested operation."""


class UnknownFormatError(InputError):
    """No loader detects the format of a file."""


class SettingError(IdskitError):
    """A name, recipe or setting is unknown or invalid."""


class ModelError(IdskitError):
    """A model cannot be trained, stored or opened."""


class MisfitError(IdskitError):
    """An input file is incompatible with the model, so its verdicts would be meaningless."""


class ClusterError(IdskitError):
    """A Dask cluster is unreachable, or cannot run the job."""


def create_unknown_name_error(
    noun: str, name: str, known_names: Iterable[str], prefix: str = ""
) -> SettingError:
    """Return the error for a `name` that is not in `known_names`, suggesting valid names.

    `prefix` is shown before the names, but does not count toward their similarity.
    """
    choices = sorted(known_names)
    choices_by_key = {choice.lower(): choice for choice in choices}
    if close_matches := get_close_matches(name.lower(), choices_by_key, n=1):
        hint = f"Did you mean {prefix}{choices_by_key[close_matches[0]]}?"
    else:
        hint = (
            f"Choose from: {format_name_list(choices, MAX_CHOICE_COUNT)}."
            if choices
            else "None are available."
        )
    return SettingError(f"Unknown {noun} {prefix + name!r}. {hint}")


def format_name_list(names: Iterable[str], max_count: int = 6) -> str:
    """Return `names` joined by commas, truncated to `max_count` names plus a count of the rest."""
    names = list(names)
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
