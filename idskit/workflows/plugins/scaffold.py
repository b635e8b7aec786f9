"""Generating a new plugin package from the Jinja files in `template/`."""

import keyword
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import InputError, SettingError
from idskit.contracts.hooks import API_VERSION

TEMPLATE_DIRECTORY = Path(__file__).parent / "template"


@dataclass(frozen=True)
class ScaffoldResult:
    """The result of `plugins new`."""

    folder: str
    package: str
    files: list[str]  # relative to `folder`
    sample: str  # the loader's sample file, relative to `folder`


def scaffold_plugin(directory: Path) -> ScaffoldResult:
    """Write a plugin package to `directory`, which must be new or empty, and return its paths."""
    package = _derive_package_name(directory)
    module = package.replace("-", "_")
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    template_variables = {"package": package, "module": module, "api_version": API_VERSION}
    contents_by_path = {
        name.removesuffix(".jinja").replace("MODULE", module).replace("PACKAGE", package): (
            environment.get_template(name).render(template_variables)
        )
        for name in environment.list_templates()
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(not child.name.startswith(".") for child in directory.iterdir()):
            raise InputError(f"{directory} is not empty. Specify a new or empty directory.")
        for path, content in contents_by_path.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write {directory}: {error.strerror}. Specify another directory."
        ) from error
    return ScaffoldResult(
        str(directory), package, list(contents_by_path), f"src/{module}/sample.csv"
    )


def _derive_package_name(directory: Path) -> str:
    name = directory.resolve().name
    package = re.sub(r"[\W_]+", "-", name).strip("-").lower()
    module = package.replace("-", "_")
    if not (module.isascii() and module.isidentifier()) or keyword.iskeyword(module):
        cause = "is not a valid Python package name"
    elif (spec := find_spec(module)) and spec.origin:
        cause = "is the name of an installed Python module"
    elif any(package == entry.name for entry in get_catalog().find_entries_and_failures(None)[0]):
        cause = "is the name of an installed component"
    else:
        return package
    raise SettingError(f"{name!r} {cause}. Use another directory name, such as acme-flows.")
