"""Refusing bad input before anything is compiled. Traced values are marked later instead."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from rankest_jax import references
from rankest_jax._arrays import (
    MAX_HELD_VALUES,
    as_count,
    check_size,
    gathered,
    is_traced,
)
from rankest_jax._sharding import as_mesh
from rankest_jax._tracing import Traced
from rankest_jax._types import Array, ArrayLike
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference
from rankest_jax.references._reference import one_number

MAX_M = 10**6
# A larger m gives a steadier threshold, so data of few numbers gets about so many in all.
_FEWEST_M, _MOST_M, _CHEAP_VALUES = 200, 1000, 10_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Derived:
    """Functions of θ that each give one number."""

    functions: tuple[Traced, ...] = ()
    names: tuple[str, ...] = jax.tree.static(default=())


def check_model(model: Any, theta: Theta = None) -> Model:
    """`model`, which takes the form of its parameters from `theta` if it has no bounds."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, as in Model(simulate, bounds); got {model!r}.")
    return model.for_theta(theta)


def check_m(m: Any, size: int) -> int:
    """`m`, or the default for data of `size` numbers."""
    if m is None:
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
    return None if model.is_python else mesh


def check_tau(tau: Any) -> Traced | None:
    if not (tau is None or callable(tau)):
        raise TypeError(f"tau must be a function of (z, y), such as ranks.tau_linear; got {tau!r}.")
    return tau and Traced.of(tau, *np.ones(2), source=tau)


def check_progress(progress: Any) -> None:
    if not (progress is None or isinstance(progress, bool)):
        raise TypeError(f"progress must be True, False or None; got {progress!r}.")


def check_data(model: Model, data: ArrayLike) -> Array:
    """The data as a sample of `model`."""
    check_size(getattr(data, "shape", ()), MAX_HELD_VALUES, "The data", "Fit a random part of it.")
    return model.output.observed(gathered(data))


def check_theta(model: Model, theta: Theta, what: str = "theta") -> Any:
    """θ as a flat vector."""
    box = model.box
    vector = box.layout.flatten(theta, what)
    if is_traced((vector, box)):
        return vector
    if not (inside := np.asarray(box.holds(vector))).all():
        j = inside.argmin()
        raise ValueError(
            f"{what} has {box.layout.labels[j]} = {vector[j]:g}, outside its bounds "
            f"({box.low[j]:g}, {box.high[j]:g}). Move it inside, or widen the bounds."
        )
    allowed = model.constraint is None or model.allows(vector)
    if not is_traced(allowed) and not allowed:
        raise ValueError(f"{what} = {theta} does not meet the model's constraint.")
    return vector


def check_derived(model: Model, derived: Any) -> Derived:
    if derived is None:
        return Derived()
    if not (isinstance(derived, Mapping) and all(map(callable, derived.values()))):
        raise TypeError(
            f"derived must be a dict from names to functions of theta; got {derived!r}."
        )
    layout = model.box.layout
    for name in derived.keys() & layout.names:
        raise ValueError(f"derived has {name!r}, which names a parameter. Choose another name.")

    def traced(name: str, function: Callable[[Theta], Any]) -> Traced:
        def value(theta: Theta) -> jax.Array:
            return one_number(function(theta), f"derived[{name!r}]")

        return Traced.of(value, layout.example, source=function)

    return Derived(tuple(traced(*item) for item in derived.items()), tuple(derived))
