"""Axes along which a step makes runs plainly differ from those at θ, and what such steps show.

Steps start short, and grow only while their runs look like θ's. The axes turn as well, until they
are about orthogonal in their effects, so that a thin ridge is followed and not crossed.
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import diagonal_matrix, finite, inverse_root, squared_norm
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.loops import iterate
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.pairs import LONGEST, Sides, lone_steps, rounded_axes
from rankest_jax.simulation.output import Table
from rankest_jax.simulation.rough import compressed, rough_features
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream
from rankest_jax.simulation.structure import (
    SIGNIFICANT,
    Description,
    Structure,
    cell_terms,
    distinct_pairs,
    squared_mean,
)

PAIRS = 4
"""Along each axis, in each round."""
_ROUNDS = 20
# The squared change that is sought between the two sides, in standard deviations of the rough
# features. Those overlap, so it is some two standard errors to each side.
_PLAIN = 64
# Where cells need weights of their own, the change must also reach this share of its own noise.
_NOISE_SHARE = 0.3
# Steps are kept if their squared changes are within this factor of that.
_TOLERANCE = 8
_MOST_GROWTH, _MOST_SHRINKING = 8, 30
# Where runs differ plainly however short a step is, axes stop at a ridge this thin. Beyond it they
# would soon be singular.
_THINNEST = 1e-8
# In standard deviations: the typical residual of a run that is nothing like those at θ.
_FAR = 5
# A squared change of the cells that is too slight to count.
_SLIGHT = 0.3
# A squared bend that is as long as a step may be. Past it, a step in a frequency skips a wave.
_BENT = 4
# As a share of a plain squared change: less than this may be no change at all. It lies below the
# tolerance, so that a step which is merely short does not count. A step that has no effect grows to
# the longest, and there the limit is higher by the second, to stand clear of noise.
_FAINT, _FAINT_IF_LONG = 0.1, 0.15


class Signs(NamedTuple):
    """What steps have shown of one table."""

    structure: Structure
    bends: Array
    """For each axis, the squared gap between the cells at θ and the middle of its two sides."""


class _Changes(NamedTuple):
    """In one table, between the two sides of each pair."""

    signs: Signs
    marginal: Array
    serial: Array
    cells: Array
    excess: Array
    """For each axis, as how long a step its bend counts."""
    distance: Array
    """The typical residual at its further side."""


class Axes(NamedTuple):
    axes: Array
    sides: Sides
    samples: Array
    """(members, axes, 2, pairs, ...): the runs of the last round."""
    succeeded: Array
    signs: list[Signs]
    products: Array
    """Between the changes that features for those structures would see. A plain one has 1."""
    following: Array
    """The axes for a further round."""
    rounds: Array
    going: Array

    @property
    def faintest(self) -> tuple[Array, Array]:
        """Whether some blend of the axes seems to change nothing, and that blend."""
        values, vectors = xp.linalg.eigh(self.products - _FAINT_IF_LONG * _lengths(self.axes))
        return values[:, 0] < _FAINT, (vectors.mT @ self.axes)[:, 0]

    def of_table(self, table: Table, place: int) -> Axes:
        return self._replace(samples=table.of(self.samples), signs=[self.signs[place]])


def find_axes(runs: Runs, points: Array, pilot: list[Description]) -> Axes:
    """Each structure gains what only a step shows, such as a trend whose slope is 0 at θ."""
    points, (members, size) = frozen(points), points.shape
    # In a huge box, a fortieth of it is far away. θ's own size is then the only guide.
    near = xp.maximum(abs(points), 1 / runs.space.unit) / 4
    first = diagonal_matrix(xp.exp2(xp.round(xp.log2(xp.minimum(frozen(near), 1 / 40)))))
    shape = members, size, 2, PAIRS
    start = Axes(
        axes=first,
        sides=Sides(xp.zeros((*shape[:3], size)), xp.zeros(shape[:3])),
        samples=xp.zeros(shape + runs.sample.shape, runs.sample.dtype),
        succeeded=xp.zeros(shape, bool),
        signs=[Signs(table.structure, 0 * first[:, 0]) for table in pilot],
        products=0 * first,
        following=first,
        rounds=xp.zeros(members, int),
        going=xp.ones(members, bool),
    )
    still = runs.frozen()
    return iterate(lambda *state: _round(still, *state), start, points, pilot, limit=members)


def _round(runs: Runs, last: Axes, points: Array, pilot: list[Description]) -> Axes:
    axes = last.following
    sides = Sides.of(runs, points, axes)
    numbers = Stream.AXES.numbers(last.rounds[:, None, None, None] * PAIRS + xp.arange(PAIRS))
    vectors = xp.hstack([runs.space.vector(points)[:, None, None].repeat(2, 2), sides.vectors])
    # Where rows vary, θ itself is run with the same keys.
    place = xp.arange(2 * vectors.shape[1]).reshape(-1, 2, 1)
    varying = xp.stack([signs.structure.varying for signs in last.signs]).any(0)
    wanted = (place > 1) | ((place == 0) & varying[:, None, None, None])
    samples, succeeded, _ = runs.draw(numbers, vectors[:, :, :, None], wanted)
    paired = succeeded[:, 1:].all(2) & (sides.spans > 0)[..., None]
    tables = [
        _changes(values, succeeded, paired, own, signs.structure)
        for values, own, signs in zip(
            runs.model.output.excerpts(samples), pilot, last.signs, strict=True
        )
    ]

    cells = xp.concatenate([table.cells for table in tables], -1)
    noise = masked_mean(squared_norm(cells - masked_mean(cells, paired, 2)[:, :, None]), paired, 2)
    scale = 2 / xp.maximum(sides.spans, 0.1) / xp.sqrt(_PLAIN + _NOISE_SHARE * noise)

    def products(serial: list[Array]) -> Array:
        changes = xp.concatenate([*(table.marginal for table in tables), *serial, cells], -1)
        return _mean_products(changes * scale[..., None, None], paired)

    excess = diagonal_matrix(xp.stack([table.excess for table in tables]).max(0))
    following, is_good = _turned(axes, products([table.serial for table in tables]) + excess)

    # Far off, the compressed features say little. So such axes are first cut back by themselves.
    distance = xp.stack([table.distance for table in tables]).max(0)
    is_far = (distance > _FAR).any(1)
    shortened = axes / xp.where(distance > _FAR, xp.minimum(2 * distance, 1e4), 1)[..., None]
    following, is_good = select(is_far, shortened, following), is_good & ~is_far
    has_room = (lone_steps(following) > _THINNEST * abs(following).max(1)).all(1)
    return Axes(
        axes=axes,
        sides=sides,
        samples=samples[:, 1:],
        succeeded=succeeded[:, 1:],
        signs=[table.signs for table in tables],
        products=products([select(t.signs.structure.dependent, t.serial, 0) for t in tables]),
        following=rounded_axes(following),
        rounds=last.rounds + 1,
        going=~is_good & has_room & (last.rounds + 1 < _ROUNDS),
    )


def _changes(
    values: Array, succeeded: Array, paired: Array, pilot: Description, known: Structure
) -> _Changes:
    """From the excerpts of a round's runs. θ's own come first."""
    values = compressed(pilot.cells.residuals(values))
    terms = cell_terms(values)
    bends, excess = _bends(terms, succeeded, pilot.freedom)
    marginal, serial = rough_features(values[:, 1:])
    features = marginal / pilot.spread[:, None, None, None], serial, terms[:, 1:]
    marginal, serial, cells = (select(paired, f[:, :, 1] - f[:, :, 0], 0) for f in features)
    varying = known.varying | _cells_move(cells, paired, pilot.freedom)
    signs = Signs(Structure(varying, known.dependent | dependence_moves(serial, paired)), bends)
    sizes = masked_mean(abs(values[:, 1:]).mean((4, 5)), succeeded[:, 1:], 3).max(2)
    distance = xp.exp(sizes - pilot.size[:, None])
    return _Changes(
        signs, marginal, serial, select(varying, cells, 0), varying[:, None] * excess, distance
    )


def _bends(terms: Array, succeeded: Array, freedom: Array) -> tuple[Array, Array]:
    """Each axis's squared bend, and as how long a step it counts. θ's own runs come first."""
    usable = succeeded[:, 1:].all(2) & succeeded[:, :1, 0]
    gaps = terms[:, 1:].mean(2) - terms[:, :1, 0]
    bends, within = squared_mean(gaps, usable), masked_mean(squared_norm(gaps), usable, 2)
    clear = xp.maximum(bends - within / xp.sqrt(freedom[:, None]), 0)
    return bends, xp.minimum((clear / _BENT) ** 3, _TOLERANCE + 1)


def _cells_move(changes: Array, paired: Array, freedom: Array) -> Array:
    """Whether separate pairs agree on which rows some blend of the axes moves.

    Along one axis alone, a shift of all rows can hide a trend.
    """
    members, size, _, _ = changes.shape
    flat, total = changes.reshape(members, size, -1).astype(float), changes.sum(2).astype(float)
    within = flat @ flat.mT
    between = (total @ total.mT - within) / (PAIRS - 1)
    whitener = inverse_root(within + PAIRS * _SLIGHT * xp.eye(size))
    agreement = xp.linalg.eigvalsh(finite(whitener @ between @ whitener.mT))[:, -1]
    # By chance, the best of all blends gains about √(2p) standard errors.
    count = xp.maximum(distinct_pairs(paired).sum((2, 3)).mean(1) / 2, 1)
    chance = (SIGNIFICANT - 1 + (2 * size) ** 0.5) / xp.sqrt(freedom * count)
    return agreement > xp.minimum(chance, 0.8)


def dependence_moves(changes: Array, paired: Array) -> Array:
    """Whether some axis changes some scaled correlation."""
    mean = masked_mean(changes, paired, 2)
    variance = masked_mean((changes - mean[:, :, None]) ** 2, paired, 2).mean(-1) / (PAIRS - 1)
    return ((abs(mean).max(-1) > 1 + 4 * xp.sqrt(variance)) & paired.all(2)).any(1)


def _mean_products(changes: Array, paired: Array) -> Array:
    """Between the axes' mean changes. Leaving out a key's product with itself removes the noise."""

    def across_keys(values: Array) -> Array:
        total, flat = values.sum(2), values.reshape(*values.shape[:2], -1)
        return total @ total.mT - flat @ flat.mT

    count = across_keys(paired[..., None].astype(float))
    products = finite(across_keys(changes.astype(float)) / xp.maximum(count, 1))
    # An axis with too few runs to judge stays as it is.
    is_known = paired.sum(2) > 1
    return xp.where(is_known[:, None] & is_known[..., None], products, xp.eye(paired.shape[1]))


def _turned(axes: Array, products: Array) -> tuple[Array, Array]:
    """Axes whose changes would be orthonormal, and whether the present ones come near enough."""
    values, vectors = xp.linalg.eigh(products)
    bounded = (vectors * values.clip(0)[:, None]) @ vectors.mT + _lengths(axes)
    values, vectors = xp.linalg.eigh(bounded)
    factors = xp.clip(values, _MOST_GROWTH**-2, _MOST_SHRINKING**2) ** -0.5
    is_good = ((values > 1 / _TOLERANCE) & (values < _TOLERANCE)).all(1)
    return (vectors * factors[:, None]) @ vectors.mT @ axes, is_good


def _lengths(axes: Array) -> Array:
    """The products between axes, in units of the longest step."""
    return axes @ axes.mT / LONGEST**2
