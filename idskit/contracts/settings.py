"""Typed settings of steps, architectures and analyzers, and the `--set` syntax."""

import tomllib
from collections.abc import Sequence
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from idskit.contracts.errors import SettingError, create_unknown_name_error


class Settings(BaseModel):
    """A pydantic model whose fields are settings. Recipes and `--set` are validated against it."""

    model_config: ClassVar[ConfigDict] = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True
    )


def apply_override(override: str, sections: dict[str, dict[str, Any]], section_noun: str) -> None:
    """Store the value of `override`, which is `SECTION.KEY=VALUE`, in `sections`."""
    target, equals, text = override.partition("=")
    section_name, dot, key = target.strip().rpartition(".")
    if not (equals and dot):
        raise SettingError(
            f"Cannot parse the setting {override!r}. Use PART.KEY=VALUE, where PART is one of: "
            f"{', '.join(sections)}."
        )
    if section_name not in sections:
        raise create_unknown_name_error(section_noun, section_name, sections)
    try:
        sections[section_name][key] = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        sections[section_name][key] = text.strip()  # an unquoted string


def validate_settings[SettingsT: Settings](
    settings_class: type[SettingsT], values: dict[str, Any], prefix: str
) -> SettingsT:
    """Return the validated `values`. Error messages prepend `prefix` to the setting's name."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as exception:
        error = min(exception.errors(), key=lambda error: error["type"] != "extra_forbidden")
        if error["type"] == "extra_forbidden":
            *parents, name = error["loc"]
            table_key, table_class = _resolve_location(settings_class, parents)
            fields = (table_class or settings_class).model_fields
            raise create_unknown_name_error(
                "setting",
                str(name),
                (field.alias or field_name for field_name, field in fields.items()),
                prefix + table_key + "." * bool(table_key),
            ) from None
        key = prefix + _resolve_location(settings_class, error["loc"])[0]
        actual = f", got {error['input']!r}" if error["loc"] and error["type"] != "missing" else ""
        raise SettingError(f"Invalid setting {key.rstrip('.')}: {error['msg']}{actual}.") from None


def _resolve_location(
    model: type[BaseModel] | None, location: Sequence[int | str]
) -> tuple[str, type[BaseModel] | None]:
    """Return pydantic's `location` as a key such as `models[2].task`, and its class if a table.

    Positions count from 1, as lines do.
    """
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f"[{part + 1}]"
        elif not part.startswith("constrained-"):  # pydantic's name for a member of a union
            key += f".{part}"
            field = model.model_fields.get(part) if model else None
            model = _find_model_class(field.annotation) if field else None
    return key.removeprefix("."), model


def _find_model_class(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_model_class, get_args(annotation))), None)
