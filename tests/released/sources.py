"""Parse the repository's Python files without running them."""

import ast
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def parse_sources(*directory_names):
    """Yield the path and syntax tree of each Python file under these top-level directories."""
    for name in directory_names:
        for path in sorted((REPOSITORY_ROOT / name).rglob("*.py")):
            yield path, ast.parse(path.read_bytes())
