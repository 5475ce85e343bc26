"""The score of a Gaussian approximation to the features, with all its parts simulated."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend.inputs import MAX_HELD_VALUES, as_count, as_sample, check_size
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.tracing import Traced, Untraced
from rankest_jax._backend.types import Array, Numeric, Tree
from rankest_jax.features.automatic import Features
from rankest_jax.features.axes import Axes, find_axes
from rankest_jax.features.pilot import Pilot
from rankest_jax.references._local_model import LocalModel, unlikeness
from rankest_jax.references._reference import Reference
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream

MAX_FEATURES = 1000
MAX_EXTRAS = 10**6

# The covariance costs the estimate a share D/extras of its precision, for D features.
_EXTRAS_PER_FEATURE, _FEWEST_PER_FEATURE, _FEWEST_EXTRAS = 6, 5, 200
_MOST_EFFORT = 4


class Tuned(NamedTuple):
    """The features at each θ, and what their local model starts from."""

    features: Features
    vectors: Array
    axes: Axes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SimulatedScore(Reference):
    features: Untraced | Traced | None
    """The user's."""
    n_extra: int | None = jax.tree.static()
    has_automatic: bool = jax.tree.static()

    @property
    def is_users(self) -> bool:
        return self.features is not None

    def traced(self, model: Model) -> Reference:
        if (own := self.features) is None:
            return self

        def features(sample: jax.Array) -> jax.Array:
            return as_sample(jnp.asarray(own(model.restored(sample))), "features").ravel()

        return copy.replace(self, features=Traced.of(features, model.output.sample, source=own))

    def prepare(self, runs: Runs, vectors: Array) -> LocalModel:
        return self.local_model(self.tuned(runs, vectors))

    def tuned(self, runs: Runs, vectors: Array) -> Tuned:
        points, pilot = runs.space.point(vectors), Pilot.of(runs, vectors)
        axes = find_axes(runs, points, pilot.descriptions)
        features = Features(runs, [])
        if self.has_automatic:
            features = Features.automatic(runs, points, pilot, axes)
        if isinstance(self.features, Traced):
            features = features.with_own(self.features, len(vectors))
        if not 1 <= (count := len(features.overlapping)) <= MAX_FEATURES:
            raise ValueError(
                f"There are {count:,} features; there may be 1 to {MAX_FEATURES:,}. Give "
                "simulated_score(features=...) with fewer, or use references.mmd()."
            )
        return Tuned(features, vectors, axes)

    def local_model(self, tuned: Tuned, pooled: tuple[Array, Array] | None = None) -> LocalModel:
        """`pooled` holds the features of the slots and which are usable, if they are to count."""
        features, vectors, axes = tuned
        runs, width = features.runs, len(features.overlapping)
        shared = pooled[0].shape[1] if pooled and self.n_extra is None else 0
        most = int(self._extras(width)) - shared
        wanted = self._extras(features.used.sum(1)) - shared
        check_size((most, width), MAX_HELD_VALUES, "The extras' features", "Use a smaller n_extra.")

        def extras(indices: Array) -> tuple[Array, Array]:
            numbers = Stream.EXTRAS.numbers(indices)
            draws = runs.draw(numbers, vectors[:, None], indices < wanted[:, None])
            return features.of_runs(draws.samples, draws.succeeded)

        parts = [pooled] if pooled else []
        parts += [runs.stream(extras, len(vectors), xp.arange(most))] if most > 0 else []
        values, usable = (xp.concatenate(part, 1) for part in zip(*parts, strict=True))
        # Many slots give a sharp threshold, which noisy slopes would waste.
        effort = min(max(shared // _FEWEST_EXTRAS, 1), _MOST_EFFORT)
        return LocalModel.of(features, runs.space.point(vectors), axes, values, usable, effort)

    def summarise(
        self, runs: Runs, context: Tree, samples: Array, partners: Array, slots: Array
    ) -> Array:
        return context.features.summaries(samples)

    def combine(self, context: Tree, summaries: Array) -> Array:
        whitened, penalties = context.read(summaries)
        return context.value(context.split(whitened)) + penalties

    def unlikeness(self, context: Tree, summaries: Array) -> Array:
        return unlikeness(*context.read(summaries))

    def _extras(self, features: Numeric) -> Numeric:
        maximum = max if isinstance(features, int) else xp.maximum
        if self.n_extra is not None:
            return maximum(self.n_extra, _FEWEST_PER_FEATURE * features)
        return maximum(_FEWEST_EXTRAS, _EXTRAS_PER_FEATURE * features // 20 * 20)


def simulated_score(
    features: Callable[[jax.Array], Tree] | None = None,
    *,
    extra_features: Callable[[jax.Array], Tree] | None = None,
    n_extra: int | None = None,
) -> Reference:
    """The default: a score statistic that needs no likelihood.

    Extra simulations give the mean μ, covariance Σ and Jacobian J of a vector of features φ. With
    g = Σ^(−1/2)(φ − μ), K is the part of ‖g‖² in the span of Σ^(−1/2)J, and M is the rest. Then
    Z = K + max(0, M − c), where c is a high quantile of M. K is Kleibergen's statistic, and is
    corrected for its skewness.

    Args:
        features: `features(sample)`, giving a vector. It need not be differentiable. By default
            the features are chosen to suit the simulator's rows.
        extra_features: The same, to go beside the automatic features and not in their place.
        n_extra: How many extra data sets to simulate for μ and Σ at each θ, and at least 5 for each
            feature. The default is 6 for each feature and at least 200. The tests behind `fit`'s
            intervals pool their m slots, which count towards the default.

    >>> mean_and_spread = simulated_score(lambda x: [x.mean(), jnp.log(x.std())])
    """
    for name, given in {"features": features, "extra_features": extra_features}.items():
        if not (given is None or callable(given)):
            raise TypeError(f"{name} must be a function of one data set; got {given!r}.")
    if features is not None and extra_features is not None:
        raise ValueError(
            "Give features to replace the automatic features, or extra_features to add to them."
        )
    if n_extra is not None and as_count(n_extra, "n_extra") > MAX_EXTRAS:
        raise ValueError(f"n_extra may be at most {MAX_EXTRAS:,}; got {n_extra:,}.")
    own = extra_features if features is None else features
    return SimulatedScore(None if own is None else Untraced(own), n_extra, features is None)
