"""The search for an estimate and then for the ends of intervals, which `fit` and `region` share."""

import jax
import jax.numpy as jnp

from rankest_jax.inference._aimed import AimedTest
from rankest_jax.inference._checks import Derived
from rankest_jax.inference._ends import Ends, Targets
from rankest_jax.inference._jobs import Jobs
from rankest_jax.inference._problem import KeptNoise, Problem
from rankest_jax.inference._projection import projected_ends
from rankest_jax.inference._request import Request
from rankest_jax.inference._search import Found, Search, find
from rankest_jax.model import Model

_RANKS_PER_END = 100


def interval_jobs(
    request: Request, search: Search, highest: int, derived: Derived, joint: bool = False
) -> Jobs:
    """They prepare what was `Found` with its noise, and then give a stack of `Ends`.

    With `joint`, the ends are those of the joint region for every reference.
    """
    # Each aimed end is a job. Those of a projection help one another, and so are one.
    count = 2 * (request.model.box.size + len(derived.names)) if request.is_score else 1
    options, settings = (search, derived), (highest, joint)
    return Jobs(request, options, _find_all_modes, _ends, settings, count, _RANKS_PER_END)


def targets_of(model: Model, derived: Derived) -> Targets:
    def targets(point: jax.Array) -> jax.Array:
        theta = model.from_unit(point)
        return jnp.hstack([point, *(function(theta) for function in derived.functions)])

    return targets


@jax.jit
def _find_all_modes(request: Request, options: tuple[Search, Derived]) -> tuple[Found, KeptNoise]:
    noise = Problem(request).noise()
    return find(Problem(request, noise), options[0], all_modes=True), noise


@jax.jit(static_argnames=("highest", "joint"))
def _ends(
    request: Request,
    options: tuple[Search, Derived],
    prepared: tuple[Found, KeptNoise],
    indices: jax.Array,
    highest: int,
    joint: bool,
) -> Ends:
    (found, noise), (_, derived) = prepared, options
    problem, targets = Problem(request, noise), targets_of(request.model, derived)
    if not request.is_score:
        return jax.tree.map(
            lambda part: part[None], projected_ends(problem, found, targets, highest)
        )
    return jax.lax.map(
        lambda index: AimedTest(problem, found, targets, index, highest, joint).end(), indices
    )
