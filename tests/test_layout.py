"""Imports point up the layers, with no circle."""

import ast
import graphlib
from pathlib import Path

import rankest_jax

ROOT = Path(rankest_jax.__file__).parent
LAYERS = "_backend kernels ranks optimizers simulation features references search "
LAYERS += "results inference models plot"


def imports():
    """For each module, those of the package that it imports, lazily or not."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.rglob("*.py")
        if not path.name.startswith("__") or path.parent != ROOT
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rankest_jax"):
                for alias in node.names:
                    module = f"{node.module}.{alias.name}".removeprefix("rankest_jax.")
                    graph[name].add(module if module in files else module.rpartition(".")[0])
    return graph


def test_imports_point_up_and_have_no_circle():
    graph, layers = imports(), LAYERS.split()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 50
    for name, used in graph.items():
        for other in used:
            assert layers.index(other.split(".")[0]) <= layers.index(name.split(".")[0]), (
                name,
                other,
            )
