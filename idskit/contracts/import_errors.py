"""Errors for a library that is missing or fails while it is imported."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from idskit.contracts.errors import IdskitError, SettingError


def describe_import_failure(error: BaseException) -> str | None:
    """Return the libraries that `error` came from, with their versions, and its cause.

    Returns None unless `error` was raised by the import of a library.
    """
    # Keras replaces an optional library's ImportError with advice to install it.
    while isinstance(error, ImportError) and isinstance(error.__context__, ImportError):
        error = error.__context__
    modules = [
        frame.f_globals.get("__name__", "")
        for frame, _ in walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>"
    ]
    if isinstance(error, ImportError) and error.name:
        modules.append(error.name)
    packages = [
        package
        for package in dict.fromkeys(module.partition(".")[0] for module in modules)
        if package not in {"", "__main__", *sys.stdlib_module_names}
        and not package.startswith("idskit")
    ]
    if not packages:
        return None
    cause = " ".join(str(error).split()).rstrip(".")
    libraries = " > ".join(_format_libraries(packages))
    return f"{libraries} cannot be imported ({type(error).__name__}: {cause})"


def _format_libraries(packages: list[str]) -> Iterator[str]:
    from importlib.metadata import packages_distributions, version

    distributions_by_package = packages_distributions()
    for package in packages:
        distribution_names = distributions_by_package.get(package)
        yield (
            f"{distribution_names[0]} {version(distribution_names[0])}"
            if distribution_names
            else package
        )


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Raise a library's import failure as a `SettingError`. Also works as a decorator."""
    try:
        yield
    except (IdskitError, MemoryError):
        raise
    except Exception as error:  # an incompatible library can raise any exception on import
        if description := describe_import_failure(error):
            raise SettingError(
                f"{description}. Install idskit in a new environment to get compatible versions."
            ) from error
        raise
