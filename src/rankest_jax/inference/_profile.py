"""The test of a hypothesis that fixes some of the parameters."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from rankest_jax._backend.autodiff import in_turns, not_differentiable
from rankest_jax._backend.inputs import library_for
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.search.estimate import Search, find
from rankest_jax.search.profile import greatest_pvalue
from rankest_jax.simulation.box import Box
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def profile_pvalue(
    key: Key,
    model: Model,
    data: Data,
    values: Mapping[str, Any],
    *,
    init: Theta | None = None,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The p-value of the hypothesis that some parameters have the given `values`.

    It is the greatest that a search over the other parameters finds, by the test behind `fit`'s
    exact intervals. It needs no χ² table, and so holds at a bound too, where the test is one-sided.
    It is at least 1/m, and NaN if the search finds nothing or a traced value is not allowed.

    Args:
        values: Name → value. An entry of an array is named like `beta[2]`.
        key, model, data, init, missing, m, reference, batch_size, mesh: As in `estimate`.

    >>> from rankest_jax import models
    >>> model, key = models.normal(50), jax.random.key(0)
    >>> data = model.simulate(key, {"mu": 3.0, "sigma": 2.0})
    >>> print(f"{profile_pvalue(key, model, data, {'mu': 0.0}):.3f}")
    0.005
    """
    problem = _checks.problem_of(key, model, data, init, m, reference, batch_size, mesh, missing)
    _checks.check_searchable(problem.model, is_local=False)
    search = _checks.search_of(problem, init, None, None)
    held, numbers = _hypothesis(problem.model.box, values)
    return call(_profile_pvalue, problem, (held,), search, numbers)


def _hypothesis(box: Box, values: Any) -> tuple[tuple[int, ...], Array]:
    """The places in a vector that are held, and their values."""
    if not (isinstance(values, Mapping) and values):
        raise TypeError(f"values must be a dict like {{'slope': 0.0}}; got {values!r}.")
    labels, held = box.coding.labels, dict[int, Array]()
    for name, value in values.items():
        if name not in (*box.layout.names, *labels):
            known = list(dict.fromkeys([*box.layout.names, *labels]))
            raise ValueError(
                f"values has {name!r}, which is not among the free parameters {known}."
            )
        own = Box.of({name: box.range_of(name)})
        vector = own.checked({name: value}, "values")
        held |= dict(zip(map(labels.index, own.coding.labels), vector, strict=True))
    return tuple(held), library_for(held).stack(list(held.values()))


def _profile_pvalue(tests: Tests, held: tuple[int, ...], search: Search, values: Array) -> Array:
    def work() -> Array:
        found = find(tests, search, all_modes=True, judge=False)
        box, places = tests.model.box, np.array(held)
        is_inside = (xp.asarray(box.low)[places] <= values) & (
            values <= xp.asarray(box.high)[places]
        )
        is_sound = tests.data_is_finite & found.optimum.is_found & is_inside.all()
        pvalue = greatest_pvalue(tests, search, found, held, xp.where(is_inside, values, 0))
        return xp.where(is_sound, pvalue, xp.nan)

    return in_turns(work, not_differentiable)
