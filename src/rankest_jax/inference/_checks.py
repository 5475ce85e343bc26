"""Refusing bad input before anything is compiled. Traced values are marked later instead."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from rankest_jax import optimizers, references
from rankest_jax._backend.inputs import (
    as_count,
    is_traced,
)
from rankest_jax._backend.keys import as_words
from rankest_jax._backend.namespace import on_host
from rankest_jax._backend.sharding import as_mesh
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, ArrayLike, Key
from rankest_jax.optimizers._gauss_newton import NEEDS_LINEARISATION
from rankest_jax.optimizers._gradient import Gradient
from rankest_jax.references import Reference
from rankest_jax.references._reference import one_number
from rankest_jax.references._tests import Problem
from rankest_jax.search.estimate import Search
from rankest_jax.search.targets import Derived
from rankest_jax.simulation.gaps import Gaps
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model

NO_DATA = object()
"""For the verbs that simulate their own."""

MAX_M = 10**6
MAX_SEARCHED_PARAMETERS, MAX_LOCAL_PARAMETERS = 50, 1000
# A larger m gives a steadier threshold, so data of few numbers gets about so many in all.
_FEWEST_M, _MOST_M, _CHEAP_VALUES = 200, 1000, 10_000


def problem_of(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    missing: str = "refuse",
) -> Problem:
    """A model without bounds takes the form of its parameters from `theta`."""
    words, model = as_words(key), check_model(model, theta)
    model, data = check_data(model, data, missing)
    reference = check_reference(model, reference)
    if reference.is_users:
        model.output.check_room(data)
    mesh = check_mesh(model, mesh)
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    return Problem(words, model, data, reference, check_m(m, model), batch_size, mesh)


def search_of(problem: Problem, init: Theta, optimizer: Any, tau: Any) -> Search:
    model, is_score = problem.model, problem.is_score
    check_searchable(model, is_local=init is not None and not is_score)
    if init is None and not model.box.is_finite:
        raise ValueError(
            f"The bounds of {model.box.unbounded_labels} are infinite, so the box cannot be "
            "searched. Give init=, or finite bounds."
        )
    if optimizer is None and is_score:
        optimizer = optimizers.gauss_newton()
    elif optimizer is None:
        optimizer = optimizers.kiefer_wolfowitz() if model.box.size == 1 else optimizers.spsa()
    if not isinstance(optimizer, optimizers.Optimizer):
        raise TypeError(
            "optimizer must be made by optimizers.gauss_newton(), optimizers.spsa(), "
            "optimizers.kiefer_wolfowitz() or optimizers.gradient(optax_optimizer); "
            f"got {optimizer!r}."
        )
    if isinstance(optimizer, Gradient) and model.box.coding.integers.any():
        raise ValueError(
            "optimizers.gradient needs a slope, which an Integer parameter lacks. Use the default "
            "optimiser or optimizers.spsa(), or hold the parameter with Model.fix."
        )
    start = None if init is None else check_theta(model, init, "init")
    search = Search(start, check_tau(tau), optimizer)
    if search.is_by_roots and not is_score:
        raise ValueError(NEEDS_LINEARISATION)
    return search


def check_searchable(model: Model, is_local: bool) -> None:
    if model.box.size > (MAX_LOCAL_PARAMETERS if is_local else MAX_SEARCHED_PARAMETERS):
        raise ValueError(
            f"The model has {model.box.size} parameters. A search takes at most "
            f"{MAX_SEARCHED_PARAMETERS}, or {MAX_LOCAL_PARAMETERS:,} in estimate with init= and a "
            "reference such as references.mmd(). Minimise smoothed_rank in your own optax loop."
        )


def check_model(model: Any, theta: Theta = None) -> Model:
    """`model`, which takes the form of its parameters from `theta` if it has no bounds."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, as in Model(simulate, bounds); got {model!r}.")
    return model.for_theta(theta)


def check_m(m: Any, model: Model) -> int:
    """`m`, or the default for the size of that model's data."""
    if m is None:
        size = model.output.sample.size
        return min(max(_CHEAP_VALUES // size // 100 * 100, _FEWEST_M), _MOST_M)
    if (m := as_count(m, "m", least=2)) > MAX_M:
        raise ValueError(f"m may be at most {MAX_M:,}; got {m:,}.")
    return m


def check_reference(model: Model, reference: Any) -> Reference:
    """`reference`, with the user's functions in it traced as they are now."""
    if reference is None:
        return references.simulated_score()
    if not isinstance(reference, Reference):
        raise TypeError(
            "reference must be made by references.simulated_score(), references.mmd(), "
            f"references.score(log_likelihood) or references.custom(statistic); got {reference!r}."
        )
    return reference.traced(model)


def check_mesh(model: Model, mesh: Any) -> Mesh | None:
    """None for a Python simulator, whose runs no device makes."""
    mesh = as_mesh(mesh)
    return None if model.python_simulator else mesh


def check_tau(tau: Any) -> Traced | None:
    if not (tau is None or callable(tau)):
        raise TypeError(f"tau must be a function of (z, y), such as ranks.tau_linear; got {tau!r}.")
    return tau and Traced.of(tau, *np.ones(2), source=tau)


def check_progress(progress: Any) -> None:
    if not (progress is None or isinstance(progress, bool)):
        raise TypeError(f"progress must be True, False or None; got {progress!r}.")


def check_data(model: Model, data: Any, missing: Any) -> tuple[Model, Array]:
    """The model for data with those gaps, and the data as a sample of it."""
    if not (isinstance(missing, str) and missing in ("refuse", "drop")):
        raise ValueError(f'missing must be "refuse" or "drop"; got {missing!r}.')
    if data is NO_DATA:
        return model, np.zeros(model.output.sample.shape, model.output.sample.dtype)
    sample = model.output.observed(data, missing == "drop")
    gaps = Gaps.of(model.output, sample) if missing == "drop" else None
    return model.with_gaps(gaps), sample if gaps is None else gaps.filled(sample)


def check_theta(model: Model, theta: Theta, what: str = "theta") -> Any:
    """θ as a flat vector."""
    vector = model.box.checked(theta, what)
    if is_traced((vector, model.box)):
        return vector
    with on_host(), jax.core.eval_context():
        allowed = is_traced(model.constraint) or model.allows(vector)
    if not allowed:
        fault = (
            "does not meet the model's constraint" if model.constraint else "has a weight below 0"
        )
        raise ValueError(f"{what} = {theta} {fault}.")
    return vector


def check_derived(model: Model, derived: Any) -> Derived:
    if derived is None:
        return Derived()
    if not (isinstance(derived, Mapping) and all(map(callable, derived.values()))):
        raise TypeError(
            f"derived must be a dict from names to functions of theta; got {derived!r}."
        )
    box = model.box
    for name in derived.keys() & {*box.layout.names, *box.fixed}:
        raise ValueError(f"derived has {name!r}, which names a parameter. Choose another name.")

    def traced(name: str, function: Callable[[Theta], Any]) -> Traced:
        def value(vector: jax.Array) -> jax.Array:
            return one_number(function(box.whole(box.coding.relaxed(vector))), f"derived[{name!r}]")

        return Traced.of(value, np.zeros(box.size), source=function)

    return Derived(tuple(traced(*item) for item in derived.items()), tuple(derived))
