"""Running a verb's steps: on the host for concrete input, and otherwise traced."""

import copy
import functools
import math
from collections.abc import Callable, Hashable

import jax
import numpy as np

from rankest_jax._backend.blocking import for_device
from rankest_jax._backend.inputs import as_count, is_staged
from rankest_jax._backend.namespace import in_jax, is_on_host, on_host
from rankest_jax._backend.types import Array, Tree
from rankest_jax.inference._checks import check_progress
from rankest_jax.inference._progress import bar
from rankest_jax.references._tests import Problem, Tests
from rankest_jax.simulation.budget import Budget

type Steps = Callable[..., Tree]
"""`steps(tests, *settings, *inputs)`."""

# With fewer numbers in the data, a search in JAX is long only while it compiles.
_LONG_SEARCH_SIZE = 5000
# So many pieces take the host about as long as it takes to compile one.
_MANY_PIECES = 200


def call(
    steps: Steps,
    problem: Problem,
    settings: tuple[Hashable, ...],
    *inputs: Tree,
    budget: Budget | None = None,
) -> Tree:
    if is_staged((problem, inputs)):
        return problem.model.compiled.jit(_traced, steps, settings)(problem, *inputs)
    with on_host():
        result = steps(Tests(problem, budget), *settings, *inputs)
    return _on_device(result, problem.mesh)


def call_search(
    steps: Steps,
    problem: Problem,
    settings: tuple[Hashable, ...],
    *inputs: Tree,
    max_simulations: int | None,
    progress: bool | None,
) -> Tree:
    """`call`, with a budget and a bar that counts runs."""
    check_progress(progress)
    limit = math.inf if max_simulations is None else as_count(max_simulations, "max_simulations")
    if is_staged((problem, inputs)):
        if max_simulations:
            raise ValueError(
                "max_simulations is kept in Python. Call this outside jit, vmap and grad."
            )
        return call(steps, problem, settings, *inputs)
    if (
        progress is None
        and not problem.model.python_simulator
        and problem.data.size < _LONG_SEARCH_SIZE
    ):
        progress = False
    with bar(progress, unit=" runs", unit_scale=True) as shown:
        budget = Budget(limit, shown.update)
        result = call(steps, problem, settings, *inputs, budget=budget)
    return copy.replace(result, simulations=budget.used if budget.is_counted else None)


def in_bulk(
    steps: Steps, tests: Tests, settings: tuple[Hashable, ...], *inputs: Tree, count: int, size: int
) -> tuple[Callable[[Array], Tree], int]:
    """For `count` analyses of one kind: `steps` as a function of their indices, and how many to
    give it at a time, which on the host is `size`.

    The host's algebra could not keep an accelerator busy, so there a long job is compiled whole.
    """
    if not is_on_host():
        return functools.partial(steps, tests, *settings, *inputs), tests.at_once
    if for_device().is_serial or tests.model.python_simulator or count < size * _MANY_PIECES:
        return functools.partial(steps, tests, *settings, *inputs), size
    with in_jax():
        size = tests.at_once

    def compiled(indices: np.ndarray) -> Tree:
        whole = tests.model.compiled.jit(_traced, steps, settings)
        found = whole(tests.problem, *inputs, np.resize(indices, size))
        return jax.tree.map(lambda part: part[: len(indices)], jax.device_get(found))

    return compiled, size


def _traced(steps: Steps, settings: tuple[Hashable, ...], problem: Problem, *inputs: Tree) -> Tree:
    return steps(Tests(problem), *settings, *inputs)


@np.errstate(over="ignore")
def _on_device(result: Tree, mesh: jax.sharding.Mesh | None) -> Tree:
    """As JAX arrays of the working precision, whole on each device of the mesh."""
    arrays = jax.tree.map(
        lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(np.result_type(x))), result
    )
    return jax.device_put(arrays, mesh and jax.NamedSharding(mesh, jax.P()))
