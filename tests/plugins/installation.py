"""Make plugins discoverable as an installer would, without modifying the environment."""

import sys
import tomllib
from contextlib import contextmanager

import pytest

from idskit.contracts.catalog import get_catalog


def write_dist_info(site_directory, package, entry_points):
    dist_info = site_directory / f"{package.replace('-', '_')}-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    lines = (f"{name} = {module}\n" for name, module in entry_points.items())
    (dist_info / "entry_points.txt").write_text("[idskit]\n" + "".join(lines))


def write_project_dist_info(site_directory, project_directory):
    project = tomllib.loads((project_directory / "pyproject.toml").read_text())["project"]
    write_dist_info(site_directory, project["name"], project["entry-points"]["idskit"])


@contextmanager
def prepend_sys_path(*directories):
    """Discover plugins within the block as a new process would with `directories` on its path."""
    with pytest.MonkeyPatch.context() as patch:
        for directory in directories:
            patch.syspath_prepend(directory)
        patch.setattr(sys, "dont_write_bytecode", True)
        get_catalog.cache_clear()
        try:
            yield
        finally:
            get_catalog.cache_clear()
            for name, module in list(sys.modules.items()):
                file = vars(module).get("__file__") if module else None
                if str(file).startswith(tuple(map(str, directories))):
                    del sys.modules[name]
