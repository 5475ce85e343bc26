"""The tests: the data among its alternatives, at any θ, with the keys held fixed.

All that a test uses comes from θ, from runs that are independent of the slots, or from all slots
alike. No method here takes anything from a search but θ itself.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
from jax.sharding import Mesh
lazy import chex

from rankest_jax import ranks
from rankest_jax._backend.autodiff import derivative_of, frozen, in_turns
from rankest_jax._backend.inputs import MAX_HELD_VALUES, check_size
from rankest_jax._backend.namespace import is_on_host, select, working_type, xp
from rankest_jax._backend.types import Array, Tree
from rankest_jax.references._local_model import LocalModel
from rankest_jax.references._reference import Reference
from rankest_jax.references._simulated_score import SimulatedScore
from rankest_jax.simulation.budget import Budget
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream

# The host keeps the contexts of so many single θ, since a verdict needs that of the estimate.
_REMEMBERED = 8

type OfSamples = Callable[[Array], Array]
"""From samples of (members, runs) to a vector for each."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The checked arguments that all verbs share."""

    words: Array
    """Those of the key."""
    model: Model
    data: Array
    reference: Reference
    m: int = jax.tree.static()
    batch_size: int | None = jax.tree.static()
    mesh: Mesh | None = jax.tree.static()

    @property
    def is_score(self) -> bool:
        return isinstance(self.reference, SimulatedScore)


class Slots(NamedTuple):
    """The reference variables of (members, slots), the observed one first."""

    values: Array
    valid: Array
    """False where no simulation succeeded, and at every alternative if θ is not allowed."""


class Summaries(NamedTuple):
    """What the reference variable keeps of each slot's data set."""

    values: Array
    partnered: Array
    """False where the slot's own extra sample never succeeded."""
    valid: Array
    failures: Array
    """How many attempts at the slot's alternative failed."""

    @property
    def failed_share(self) -> Array:
        return (self.failures[:, 1:] > 0).mean(1, dtype=float)

    def slots(self, values: Array) -> Slots:
        """The slots, with `values` as their reference variables."""
        chex.assert_equal_shape([values, self.partnered, self.valid])
        # The observed slot cannot be left out, so a failed extra counts against any slot alike.
        defined = xp.isfinite(values) & self.partnered
        return Slots(xp.where(defined, values, xp.inf).astype(float), self.valid)


class Tests:
    """Methods take flat θ as the rows of `vectors`."""

    def __init__(self, problem: Problem, budget: Budget | None = None) -> None:
        self.problem, self.model = problem, problem.model
        self.reference, self.m = problem.reference, problem.m
        words = xp.asarray(problem.words)
        self.runs = Runs(self.model, words, problem.batch_size, problem.mesh, budget)
        self.space = self.runs.space
        self._read_data()
        self._contexts: dict[bytes, Tree] = {}

    def with_data(self, data: Array) -> Self:
        tests = copy.copy(self)
        tests.problem = dataclasses.replace(self.problem, data=data)
        tests._read_data()
        return tests

    def _read_data(self) -> None:
        data = xp.asarray(self.problem.data, self.runs.sample.dtype)
        self.data_is_finite = xp.isfinite(data).all()
        self.data = xp.where(self.data_is_finite, data, 0)

    @functools.cached_property
    def _host_chances(self) -> Array:
        return self.runs.chances()

    @property
    def _chances(self) -> Array:
        return self._host_chances if is_on_host() else self.runs.chances()

    @property
    def at_once(self) -> int:
        """How many θ to test together."""
        return self.runs.members_at_once(max(8 * self.model.box.size, 100, self.m // 2))

    def is_sound(self, vectors: Array) -> Array:
        """Whether the input would have passed the checks, had it not been traced."""
        return self.data_is_finite & self.model.allows(vectors)

    def context(self, vectors: Array) -> Tree:
        vectors = self.safe(vectors)
        if not is_on_host() or len(vectors) > 1:
            return self.reference.prepare(self.runs, vectors)
        if (name := vectors.tobytes()) not in self._contexts:
            self._contexts[name] = self.reference.prepare(self.runs, vectors)
            self._contexts = dict(list(self._contexts.items())[-_REMEMBERED:])
        return self._contexts[name]

    def slots(self, vectors: Array) -> Slots:
        context = self.context(vectors)
        return self.combine(context, self.summaries(vectors, context))

    def combine(self, context: Tree, summaries: Summaries) -> Slots:
        return summaries.slots(self.reference.combine(context, summaries.values))

    def rank(self, slots: Slots) -> Array:
        return ranks.rank_among(*slots, self._chances[1])

    def pvalue(self, slots: Slots) -> Array:
        return ranks.pvalue_among(*slots, self._chances[1])

    def smoothed_rank(self, vectors: Array, tau: ranks.Tau | None) -> Array:
        context = self.context(vectors)

        def all_slots(data: Array) -> Slots:
            return self.combine(context, self.with_data(data).summaries(vectors, context))

        values, valid = in_turns(all_slots, frozen, self.data)
        place = ranks.place_of(values, self.reference.signed, valid)
        values = xp.take_along_axis(values, place.slots, 1)
        if not is_on_host():
            # Only these few slots move the result, so only they are differentiated.
            smooth = xp.isfinite(values)
            again = self._summarise(vectors, context, xp.where(smooth, place.slots, 0))
            values += derivative_of(xp.where(smooth, self.combine(context, again).values, 0))
        return ranks.interpolate(values, place, tau)

    def summaries(
        self, vectors: Array, context: Tree, beside: OfSamples | None = None
    ) -> Summaries:
        """Those of all slots, given the context at the same θ. What `beside` gives is appended."""
        # Rounding can depend on a data set's place in a batch. The observed one takes a random
        # place, so that not even rounding can single it out.
        shift = (self._chances[0] * self.m).astype(int)
        order, places = ((xp.arange(self.m) + s) % self.m for s in (shift, -shift))
        width = len(context.features.overlapping) if self.problem.is_score else 1
        check_size((self.m, width), MAX_HELD_VALUES, "The slots' features", "Use a smaller m.")
        found = self.runs.stream(
            lambda slots: self._summarise(vectors, context, slots[None], beside),
            len(vectors),
            order,
        )
        return Summaries(*(part[:, places] for part in found))

    def pooled_model(self, vectors: Array, slopes: Array) -> tuple[LocalModel, Summaries, Array]:
        """For the simulated score: a local model that takes its mean and covariance from the slots.

        They all count alike, the observed one included. Its first m extras are the slots. Beside
        their summaries come their own spreads.
        """
        assert isinstance(self.reference, SimulatedScore)
        tuned = self.reference.tuned(self.runs, self.safe(vectors))
        tuned = tuned._replace(features=tuned.features.aimed_at(slopes))
        found = self.summaries(vectors, tuned, beside=tuned.features.spreads)
        values, spreads = xp.split(found.values, [len(tuned.features.overlapping) + 1], 2)
        summaries = found._replace(values=values)
        usable = summaries.valid & xp.isfinite(summaries.values).all(2)
        pooled = select(usable, values[..., :-1], 0), usable
        return self.reference.local_model(tuned, pooled), summaries, spreads

    def safe(self, vectors: Array) -> Array:
        """`vectors` as the simulator will see them, with a stand-in for any that is not allowed."""
        vectors = select(self.model.allows(frozen(vectors)), vectors, self.model.stand_in[None])
        vectors = self.model.box.coding.wrapped(vectors)
        return vectors.astype(working_type()).astype(float)

    def _summarise(
        self, vectors: Array, context: Tree, slots: Array, beside: OfSamples | None = None
    ) -> Summaries:
        """Of the slots with these indices, which have a row for each member or one for all."""
        runs, at = self.runs, vectors[:, None]
        drawn = runs.draw(Stream.ALTERNATIVES.numbers(slots), at, slots > 0)
        is_observed = xp.broadcast_to(slots == 0, drawn.succeeded.shape)
        samples = select(is_observed, self.data[None, None], drawn.samples)
        partners, partnered = samples, xp.ones(is_observed.shape, bool)
        if self.reference.paired:
            partners, partnered, _ = runs.draw(Stream.PARTNERS.numbers(slots), at)
        slots = xp.broadcast_to(slots, is_observed.shape)
        values = self.reference.summarise(runs, context, samples, partners, slots)
        if beside is not None:
            values = xp.concatenate([values, beside(samples)], 2)
        return Summaries(values, partnered, drawn.succeeded | is_observed, drawn.failures)
