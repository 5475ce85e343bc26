"""The simulated score as a least-squares problem, which is what Gauss-Newton needs."""

from typing import NamedTuple

from rankest_jax import ranks
from rankest_jax._backend.algebra import inverse_root, matvec, squared_norm
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array
from rankest_jax.optimizers import Linearisation
from rankest_jax.references._local_model import PENALTY_WEIGHT, LocalModel, Parts
from rankest_jax.references._tests import Tests

FEWEST_RUNS = 20
"""With fewer that succeed, a θ cannot be tested."""
# Beyond so many squared standard errors, a linear model misses about this share of a feature's gap.
_FAR, _CURVATURE = 50, 0.4


class Site(NamedTuple):
    """What a search keeps of the local model at one θ."""

    r_factor: Array
    score: Array
    misfit: Array
    ceiling: Array
    surprise: Array
    """−log of the p-value of the data's K + M among the extras'. It keeps rising past them all."""
    rival: Array
    """The point of the rival that suits the data best, or else θ's own."""
    gain: Array
    """How far the best rival gains on θ beyond chance. It is usually negative."""
    is_cornered: Array
    """Whether bounds may have robbed some parameter of its effect, and so trap a search."""

    @property
    def penalty(self) -> Array:
        return xp.maximum(self.gain, 0)


def observed(tests: Tests, local: LocalModel) -> tuple[Array, Array]:
    """The data's g, (members, 1, features), and its penalty."""
    members = len(local.mean)
    data = xp.broadcast_to(tests.data, (members, 1, *tests.data.shape))
    return local.read(local.features.summaries(data))


def scored_at(tests: Tests, point: Array) -> tuple[LocalModel, Array]:
    """The local model at one point, and the data's score under it."""
    local = tests.context(tests.space.vector(point[None]))
    return local, local.split(observed(tests, local)[0]).score[0]


def linearise(tests: Tests, points: Array) -> tuple[Linearisation, Site]:
    local = tests.context(tests.space.vector(points))
    whitened, penalty = observed(tests, local)
    parts, valid = local.split(whitened), xp.hstack([local.usable[:, :1] | True, local.usable])
    # The extras stand in for the alternatives, which saves simulating those at every step.
    values = local.value(Parts(*(xp.concatenate(p, 1) for p in zip(parts, local.own, strict=True))))
    value = ranks.smoothed_among(xp.where(xp.isnan(values), xp.inf, values), valid, False, None)
    value = xp.where(local.usable.sum(1) >= FEWEST_RUNS, value, xp.nan)

    distances = xp.hstack(
        [
            squared_norm(whitened) + PENALTY_WEIGHT * penalty,
            local.left_out(squared_norm(local.extras)),
        ]
    )
    above = valid.sum(1) * (1 - ranks.smoothed_among(distances, valid, False, None))
    surprise = xp.log(valid.sum(1) * xp.where(above > 1, 1 / above, 2 - above))
    misfit = parts.misfit[:, 0], local.ceiling[:, 0]
    is_cornered = _is_cornered(tests.space.to_unit(points), local.factors[1])
    rival = _best_rival(tests, local, points)
    site = Site(local.factors[1], parts.score[:, 0], *misfit, surprise, *rival, is_cornered)
    damper = _damper(local, whitened[:, 0], site)
    return Linearisation(matvec(damper, whitened[:, 0]), damper @ local.jacobian, value), site


def _is_cornered(shares: Array, r_factor: Array) -> Array:
    """At two bounds; or at one, while some parameter's whole range is within a standard error.

    An amplitude of 0 is a root for half of all phases, and no slope there leads to a better one.
    """
    bounds = (abs(shares - 0.5) > 0.5 - 1e-5).sum(1)
    return bounds + (squared_norm(r_factor.mT) < 1).any(1) > 1


def _best_rival(tests: Tests, local: LocalModel, points: Array) -> tuple[Array, Array]:
    found, gains = [points[:, None]], [xp.full((len(points), 1), -1e9)]
    best = gains[0][:, 0]
    for table, rivals in local.features.rivals:
        gain, matches = rivals.gains(table.values(tests.data))
        found.append(rivals.points)
        gains.append(xp.where(matches > 0, gain, -xp.inf))
        best = xp.maximum(best, gain.max(1))
    return xp.hstack(found)[xp.arange(len(points)), xp.hstack(gains).argmax(1)], best


def _damper(local: LocalModel, whitened: Array, site: Site) -> Array:
    """A further whitening, for the error of the linear model. At a root it changes nothing.

    Some combinations of features hardly vary at one θ, so g weighs them heavily. Far from the data
    they show only curvature, and would drown the direction in which θ should move.
    """
    far = xp.minimum(squared_norm(site.score), xp.maximum(site.misfit - site.ceiling, 0))
    gaps = abs(xp.linalg.solve(local.whitener, whitened[..., None])[..., 0]) / local.spread
    typical_gap = xp.expm1(xp.log1p(gaps).sum(1) / local.features.used.sum(1)).clip(max=1e3)
    error = (_CURVATURE * typical_gap)[:, None, None] * local.whitener * local.spread[:, None]
    extra = select(far > 0, (far / (far + _FAR))[:, None, None] * (error @ error.mT), 0)
    return inverse_root(xp.eye(error.shape[1]) + extra)
