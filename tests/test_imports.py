"""Imports run one way, whether at the top of a file, inside a function or for type checking."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test would miss"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


IMPORTS = {name: set(imported_by(path)) & MODULES.keys() for name, path in MODULES.items()}


@pytest.mark.parametrize("depth", [2, 3, None], ids=["subpackages", "their folders", "modules"])
def test_there_is_no_circle(depth):
    def group(module):
        return ".".join(module.split(".")[:depth])

    sorter = TopologicalSorter()
    for module, imports in IMPORTS.items():
        sorter.add(group(module), *{group(name) for name in imports} - {group(module)})
    assert "tercet.errors" in sorter.static_order()  # a CycleError lists the circle
