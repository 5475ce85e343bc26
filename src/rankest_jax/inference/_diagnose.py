"""What is wrong with a model."""

from jax.sharding import Mesh

from rankest_jax._backend.autodiff import frozen, in_turns
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call
from rankest_jax.references._tests import Tests
from rankest_jax.results.diagnosis import Diagnosis
from rankest_jax.search.diagnosis import examine
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def diagnose(
    key: Key,
    model: Model,
    data: Data,
    theta: Theta,
    *,
    missing: str = "refuse",
    m: int | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Diagnosis:
    """Plainly named checks of the data against runs at θ, worst first. Arguments as in `rank`.

    Take θ from `fit` or `estimate`. The p-values allow for the number of checks: at the true θ the
    least of them is exact, and at an estimate it is usually too large.

    >>> from rankest_jax import models
    >>> data = jax.random.normal(jax.random.key(1), (100,)).at[7].set(9)
    >>> diagnose(jax.random.key(0), models.normal(100), data, {"mu": 0.0, "sigma": 1.0}).names[0]
    'outlier'
    """
    problem = _checks.problem_of(key, model, data, theta, m, None, batch_size, mesh, missing)
    return call(_diagnose, problem, (), _checks.check_theta(problem.model, theta))


def _diagnose(tests: Tests, vector: Array) -> Diagnosis:
    def work() -> Diagnosis:
        vectors = tests.safe(vector[None])
        context = tests.context(vectors)
        findings = examine(tests, vectors, context, every_order=True)
        order, valid = findings.worst_first, findings.summaries.valid[0]
        is_sound = tests.is_sound(vector) & (valid.sum() > 1)
        is_series = [xp.any(rows.structure.dependent) for _, rows in context.features.tables]
        return Diagnosis(
            codes=order,
            pvalues=xp.where(is_sound, findings.pvalues[order], xp.nan),
            statistics=xp.where(valid, findings.named.T[order], xp.nan),
            is_series=xp.stack(is_series).any(),
        )

    return in_turns(work, frozen)
