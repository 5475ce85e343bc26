"""What to expect of the method on one's own simulator, from repeats at a known θ."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._arrays import as_count, is_traced
from rankest_jax._blocking import map_each
from rankest_jax._sharding import shared
from rankest_jax._types import Key, Tree, stored_as
from rankest_jax.inference import _checks
from rankest_jax.inference._fit import run_fit
from rankest_jax.inference._jobs import Jobs, no_preparation
from rankest_jax.inference._metering import metered
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.inference._search import Search
from rankest_jax.inference._tables import Tabular, is_single
from rankest_jax.model import Model
from rankest_jax.parameters import Layout, Theta
from rankest_jax.references import Reference
from rankest_jax.sampling import draw

MAX_REPEATS = 10**7
_RANKS_PER_FIT = 100


class Figures(NamedTuple):
    """Each is a dict by parameter."""

    coverage: Theta
    width: Theta
    bias: Theta
    rmse: Theta


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Coverage(Tabular):
    """A coverage study. Each error is the Monte Carlo standard error of its figure."""

    rate: jax.Array
    """How often the joint region held θ."""
    error: jax.Array
    ranks: jax.Array
    """The rank at θ in each repeat. It is 0 where no data set could be simulated."""
    ok_rate: jax.Array | None
    """How often the fit was `ok`."""
    table: jax.Array | None
    """The figures and their errors: (2, figure, entry of θ)."""
    layout: Layout = jax.tree.static()
    level: float = jax.tree.static()
    m: int = jax.tree.static()

    @property
    def figures(self) -> Figures:
        """The intervals' coverage and mean width, and the estimate's bias and RMSE."""
        return self._figures(0)

    @property
    def errors(self) -> Figures:
        return self._figures(1)

    def _figures(self, part: int) -> Figures:
        if self.table is None:
            raise ValueError("These figures need a fit of each data set. Give intervals=True.")
        return Figures(
            *map(self.layout.unflatten, jnp.moveaxis(self.table[..., part, :, :], -2, 0))
        )

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        columns = {"coverage": [self.rate], "coverage error": [self.error]}
        if self.table is None:
            return ("region",), columns
        names = [name + suffix for name in Figures._fields for suffix in ("", " error")]
        values = np.swapaxes(self.table, 0, 1).reshape(len(names), -1)
        return self.layout.labels, dict(zip(names, values, strict=True))

    def _notes(self) -> list[str]:
        notes = [
            f"The {100 * self.level:.4g}% region held θ in {self.rate:.1%} ± {self.error:.1%} of "
            f"{np.count_nonzero(self.ranks):,} repeats, with m = {self.m}."
        ]
        return (
            notes if self.ok_rate is None else [*notes, f"{self.ok_rate:.1%} of the fits were ok."]
        )

    def _is_single(self) -> bool:
        return is_single(self.rate)


@metered
def coverage(
    key: Key,
    model: Model,
    theta: Theta,
    *,
    repeats: int = 1000,
    intervals: bool = False,
    level: float = 0.95,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Coverage:
    """Simulate `repeats` data sets at θ, and analyse each with a key of its own.

    Args:
        intervals: Whether to `fit` each one too, for each parameter's coverage, width, bias and
            RMSE. That takes some 50 times as long. A missing interval counts as not covering.
            If a bound is infinite, the fits start at θ.
        progress: Whether to show a bar. By default it shows on long work, and never under `jit`.
        key, model, theta, level, m, reference, batch_size, mesh: As in `rank` and `fit`.

    >>> from rankest_jax import models, references
    >>> model, mmd = models.exponential(5), references.mmd()
    >>> study = coverage(jax.random.key(0), model, {"rate": 2.0}, m=20, reference=mmd)
    >>> print(abs(study.rate - 0.95) < 3 * study.error)
    True
    """
    if as_count(repeats, "repeats", least=2) > MAX_REPEATS:
        raise ValueError(f"repeats may be at most {MAX_REPEATS:,}; got {repeats:,}.")
    _checks.check_progress(progress)
    model = _checks.check_model(model, theta)
    blank = np.zeros(model.output.shape, np.float32)
    request = Request.of(key, model, blank, theta, m, reference, batch_size, mesh)
    vector, highest = _checks.check_theta(model, theta), ranks.highest_accepted(level, request.m)
    search = (
        Search.of(request, None if model.box.is_finite else theta, None, None)
        if intervals
        else None
    )

    cost = _RANKS_PER_FIT if intervals else 1
    jobs = Jobs(request, (search, vector), no_preparation, _repeat, (highest,), repeats, cost)
    _, (found, fits) = jobs.run(progress)
    if not is_traced(found) and not found.any():
        raise ValueError(f"Every run of the simulator failed at theta = {theta}. Choose another.")
    return _summarise(request, vector, highest, found, fits)


@jax.jit(static_argnames="highest")
def _repeat(request: Request, options: Any, _: None, indices: jax.Array, highest: int) -> Tree:
    model, (search, vector) = request.model, options

    def once(index: jax.Array) -> Tree:
        data_key, key = jax.random.split(jax.random.fold_in(request.key, index))
        theta, allowed = model.safe_theta(vector)
        data, succeeded, _ = draw(model, theta, data_key)
        own = dataclasses.replace(request.on_one_device(), key=key, data=data)
        problem = Problem(own)
        rank = jnp.where(succeeded & allowed, problem.rank(problem.slots(vector)), 0)
        if search is None:
            return rank, None
        fitted = run_fit(own, search, highest, _checks.Derived())
        return rank, (fitted.vector, fitted.low, fitted.high, fitted.ok)

    limit = request.points_per_batch if search is None else request.search_points
    return shared(functools.partial(map_each, once, limit=limit), indices, request.mesh)


@jax.jit(static_argnames="highest")
def _summarise(
    request: Request, truth: jax.Array, highest: int, found: jax.Array, fits: Tree
) -> Coverage:
    def mean_and_error(values: jax.Array) -> jax.Array:
        values = jnp.where(found > 0, values.T, jnp.nan)
        count = jnp.isfinite(values).sum(-1)
        return jnp.stack([jnp.nanmean(values, -1), jnp.nanstd(values, -1) / jnp.sqrt(count)])

    rate, error = mean_and_error(found <= highest)
    ok_rate = table = None
    if fits is not None:
        estimates, low, high, ok = fits
        misses = estimates - truth
        # Squares of very small or very large numbers would leave the range of a float.
        unit = request.model.box.stretch(truth)
        square, square_error = mean_and_error((misses / unit) ** 2)
        rmse = (
            unit
            * jnp.stack([square, square_error / 2])
            / jnp.sqrt(jnp.where(square > 0, square, 1))
        )
        covered = mean_and_error((low <= truth) & (truth <= high))
        width, bias = (unit * mean_and_error(part / unit) for part in (high - low, misses))
        ok_rate, table = mean_and_error(ok)[0], jnp.stack([covered, width, bias, rmse], 1)
    layout = request.model.box.layout
    return Coverage(rate, error, found, ok_rate, table, layout, highest / request.m, request.m)
