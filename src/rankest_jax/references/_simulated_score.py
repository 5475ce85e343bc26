"""The score of a Gaussian approximation to the features, with all its parts simulated."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import stats

from rankest_jax._arrays import MAX_HELD_VALUES, as_count, as_sample, check_size
from rankest_jax._linalg import inverse_root, ridge_qr, times
from rankest_jax._tracing import Traced
from rankest_jax._types import Array, Key, Numeric, Tree
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references._features import Rows, tuned_features
from rankest_jax.references._reference import Reference
from rankest_jax.references._skewness import unskewed_square
from rankest_jax.references._slopes import slopes
from rankest_jax.sampling import Pilot

MAX_FEATURES = 1000
MAX_EXTRAS = 10**6

# The covariance costs the estimate a share D/extras of its precision, for D features. Small data
# sets get more extras than that needs, as they are cheap.
_EXTRAS_PER_FEATURE, _FEWEST_PER_FEATURE = 10, 5
_FEWEST_EXTRAS, _CHEAP_EXTRAS, _CHEAP_VALUES = 200, 1000, 100_000
# Autodiff needs far fewer runs than the covariance: about this many values. Those of a series
# repeat one another, so it needs more.
_TANGENT_VALUES, _SERIES_TANGENT_RUNS = 25_000, 100
# A difference spans so many standard deviations of the features.
_SECANT_SPAN = 3
# As a share of the variance, for each feature per extra.
_RIDGE = 0.2
_MISFIT_LEVEL = 0.999


class Parts(NamedTuple):
    """The whitened features g of each data set, split by whether θ could explain them."""

    score: jax.Array
    """The coordinates of g in the span of the Jacobian. K is their sum of squares."""
    misfit: jax.Array
    """M = ‖g‖² − K."""


class Context(NamedTuple):
    features: Any
    mean: jax.Array
    spread: jax.Array
    whitener: jax.Array
    jacobian: jax.Array
    """The slope of the mean of g in the unit cube: (features, parameters)."""
    basis: jax.Array
    triangle: jax.Array
    """These two are the Jacobian's Q and R."""
    extras: jax.Array
    """Their g. It is zero for one that failed."""
    usable: jax.Array

    def whiten(self, features: jax.Array) -> jax.Array:
        return times(features - self.mean, self.whitener.T)

    def split(self, whitened: jax.Array) -> Parts:
        score = times(whitened, self.basis)
        return Parts(score, jnp.clip((whitened**2).sum(-1) - (score**2).sum(-1), min=0))

    def left_out(self, distances: jax.Array) -> jax.Array:
        """What each extra's squared distance would be, had it not helped to set the covariance."""
        return distances / jnp.clip(1 - distances / self.usable.sum(), min=1e-3)

    @property
    def ceiling(self) -> jax.Array:
        """c: hardly any data set from this θ has a higher M."""
        features, parameters = self.jacobian.shape
        own = self.left_out(self.split(self.extras).misfit)
        second = own[own.at[own.argmax()].set(0).argmax()]
        return jnp.clip(
            second, min=float(stats.chi2.ppf(_MISFIT_LEVEL, max(features - parameters, 1)))
        )

    def excess(self, misfit: jax.Array, least: Numeric = 0) -> jax.Array:
        """max(0, M − c), with c raised to `least`."""
        return jnp.clip(misfit - jnp.clip(self.ceiling, min=least), min=0)

    def joint(self, score: jax.Array) -> jax.Array:
        """K for each row of `score`, with its skewness taken out."""
        return unskewed_square(score, self.split(self.extras).score, self.usable)

    def value(self, parts: Parts) -> jax.Array:
        return self.joint(parts.score) + self.excess(parts.misfit)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class OwnFeatures:
    function: Callable[[jax.Array], Tree]

    def __call__(self, sample: jax.Array) -> jax.Array:
        return as_sample(jnp.asarray(self.function(sample)), "features").ravel()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SimulatedScore(Reference):
    features: OwnFeatures | Traced | None
    n_extra: int | None = jax.tree.static()

    def traced(self, model: Model) -> Self:
        if (own := self.features) is None:
            return self
        output = model.output
        features = Traced.of(lambda sample: own(output.restored(sample)), output.sample, source=own)
        return dataclasses.replace(self, features=features)

    @property
    def uses_structure(self) -> bool:
        return True

    def pilot_runs(self, pilot: Pilot) -> int:
        features = jax.eval_shape(lambda: self._features(pilot, pilot.model.stand_in))
        return self._extras(pilot, jax.eval_shape(lambda f, x: f(x), features, pilot.sample).size)

    def prepare(self, theta: Theta, pilot: Pilot) -> Context:
        vector = pilot.model.box.layout.flatten(theta)
        features = self._features(pilot, vector)
        (count,) = jax.eval_shape(lambda x: features(x), pilot.sample).shape
        if not 1 <= count <= MAX_FEATURES:
            raise ValueError(
                f"There are {count:,} features; there may be 1 to {MAX_FEATURES:,}. Give "
                "simulated_score(features=...) with fewer, or use references.mmd()."
            )
        runs = self._extras(pilot, count)
        check_size((runs, count), MAX_HELD_VALUES, "The extras' features", "Use a smaller n_extra.")
        values, usable = pilot.summaries(features, vector, runs)
        # The automatic features are of order 1, and one row moves them by about 1/size.
        floor = 0.01 / pilot.sample.size if self.features is None else 1e-15
        # Contrasts among overlapping features are mostly noise and curvature. The others get no
        # ridge, since their contrasts may be all that tells two parameters apart.
        plain = count - features.overlapping if isinstance(features, Rows) else count
        ridge = (np.arange(count) >= plain) * _RIDGE * count / runs
        mean, spread, whitener = _moments(values.astype(float), usable, floor, ridge)

        def span(change: jax.Array) -> jax.Array:
            return jnp.linalg.norm(times(change, whitener.T)) / _SECANT_SPAN

        # The user's features may count, or pick an order statistic, which autodiff would misread.
        pilot = pilot if self.features is None else pilot._replace(smooth=False, continuous=False)
        tangent_runs = max(
            _TANGENT_VALUES // pilot.sample.size,
            _SERIES_TANGENT_RUNS * pilot.model.structure.dependent,
        )
        counts = (pilot.whole_batches(min(n, runs)) for n in (tangent_runs, 10 * count))
        jacobian = times(whitener, slopes(pilot, vector, features, span, *counts).T)
        extras = jnp.where(usable[:, None], times(values - mean, whitener.T), 0)
        basis, triangle = ridge_qr(jacobian)
        return Context(features, mean, spread, whitener, jacobian, basis, triangle, extras, usable)

    def summarise(self, context: Tree, sample: jax.Array, extra: Array, key: Key) -> jax.Array:
        return context.features(sample)

    def combine(self, context: Tree, summaries: Tree) -> jax.Array:
        return context.value(context.split(context.whiten(summaries)))

    def unlikeness(self, context: Tree, summaries: Tree) -> jax.Array:
        return (context.whiten(summaries) ** 2).sum(1)

    def _features(self, pilot: Pilot, vector: jax.Array) -> Tree:
        return self.features or tuned_features(pilot.branch(), vector)

    def _extras(self, pilot: Pilot, features: int) -> int:
        if self.n_extra is not None:
            return pilot.whole_batches(max(self.n_extra, _FEWEST_PER_FEATURE * features))
        cheap = min(_CHEAP_VALUES // pilot.sample.size, _CHEAP_EXTRAS)
        return pilot.whole_batches(max(_FEWEST_EXTRAS, cheap, _EXTRAS_PER_FEATURE * features))


def _moments(
    values: jax.Array, usable: jax.Array, floor: float, ridge: Numeric
) -> tuple[jax.Array, ...]:
    """The mean and the standard deviation of the usable rows, and a matrix that whitens them."""
    # Measured from one of the rows, a constant feature has no spread, not even from rounding.
    origin, count = values[usable.argmax()], jnp.maximum(usable.sum(), 2)
    offset = jnp.where(usable[:, None], values - origin, 0).sum(0) / count
    deviations = jnp.where(usable[:, None], values - origin - offset, 0)
    floor = floor + 8 * jnp.finfo(values.dtype).eps * jnp.abs(origin + offset)
    unit = jax.lax.stop_gradient(jnp.abs(deviations).max(0) + floor)
    scaled = deviations / unit
    covariance = times(scaled.T, scaled) / (count - 1) + jnp.diag((floor / unit) ** 2)
    whitener = inverse_root(covariance * (1 + jnp.diag(ridge))) / unit
    return origin + offset, unit * jnp.sqrt(jnp.diag(covariance)), whitener


def simulated_score(
    features: Callable[[jax.Array], Tree] | None = None, *, n_extra: int | None = None
) -> Reference:
    """The default: a score statistic that needs no likelihood.

    Extra simulations give the mean μ, covariance Σ and Jacobian J of a vector of features φ. With
    g = Σ^(−1/2)(φ − μ), K is the part of ‖g‖² in the span of Σ^(−1/2)J, and M is the rest. Then
    Z = K + max(0, M − c), where c is a high quantile of M. K is Kleibergen's statistic, and is
    corrected for its skewness.

    Args:
        features: `features(sample)`, giving a vector. It need not be differentiable. By default
            the features are chosen to suit the simulator's rows.
        n_extra: How many extra data sets to simulate at each θ. It is raised to at least 5 for each
            feature, and to a whole number of batches. The default is 10 for each feature and at
            least 200, or up to 1,000 for small data.

    >>> mean_and_spread = simulated_score(lambda x: [x.mean(), jnp.log(x.std())])
    """
    if not (features is None or callable(features)):
        raise TypeError(f"features must be a function of one data set; got {features!r}.")
    if n_extra is not None and as_count(n_extra, "n_extra") > MAX_EXTRAS:
        raise ValueError(f"n_extra may be at most {MAX_EXTRAS:,}; got {n_extra:,}.")
    return SimulatedScore(None if features is None else OwnFeatures(features), n_extra)
