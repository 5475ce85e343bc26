"""Random structures of output, with random mixes of kinds of parameter."""

import jax
import numpy as np
from examples import KEY
from hypothesis import given, settings
from hypothesis import strategies as st

import rankest_jax as rk

KINDS = {
    "real": ((-3, 3), 0.5),
    "pair": (([-3, 1], [3, 1]), np.array([0.5, 1])),
    "whole": (rk.Integer(-3, 3), 1),
    "shares": (rk.Simplex(3), np.array([0.2, 0.3, 0.5])),
    "angle": (rk.Circle(-1, 2), 1.9),
}
# A part is the shape of an array, as text so that it is a leaf. A star marks a varying length.
PARTS = st.sampled_from(["", "3", "12", "12 2", "30", "2 3 2", "*", "* 2"])
FORMS = st.recursive(
    PARTS,
    lambda inner: (
        st.tuples(inner, inner) | st.dictionaries(st.sampled_from("ab"), inner, min_size=1)
    ),
    max_leaves=3,
)
NAMES = st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=2, unique=True)


def simulator(form, is_numpy):
    """Every cell is noise about a blend of all entries of θ."""

    def simulate(source, theta):
        entries = [
            theta[name].ravel()[0] if np.ndim(theta[name]) else theta[name]
            for name in sorted(theta)
        ]
        parts, tree = jax.tree.flatten(form)

        def noise(place, shape):
            if is_numpy:
                return source.normal(size=shape)
            return jax.random.normal(jax.random.fold_in(source, place), shape)

        def part(place, text):
            shape = tuple(20 if word == "*" else int(word) for word in text.split())
            values = entries[0] + (1 + 0.1 * sum(entries[1:]) ** 2) * noise(2 * place, shape)
            length = (noise(2 * place + 1, (20,)) > 0).sum()
            return rk.Ragged(values, length) if "*" in text else values

        return tree.unflatten(part(*pair) for pair in enumerate(parts))

    return simulate


def models(form, names, is_numpy):
    """One with a fixed parameter, the same written without it, and a θ."""
    make, simulate = rk.Model.from_numpy if is_numpy else rk.Model, simulator(form, is_numpy)
    bounds = {name: KINDS[name][0] for name in names}
    plain = make(lambda source, theta: simulate(source, theta | {"zeta": 0.25}), bounds)
    fixed = make(simulate, bounds | {"zeta": (0, 1)}).fix(zeta=0.25)
    return fixed, plain, {name: KINDS[name][1] for name in names}


@settings(max_examples=12)
@given(FORMS, NAMES, st.booleans())
def test_every_mix_is_ranked_and_a_fixed_parameter_changes_nothing(form, names, is_numpy):
    fixed, plain, theta = models(form, names, is_numpy)
    data = plain.simulate(KEY, theta)
    values = [rk.reference_values(KEY, model, data, theta, m=20) for model in (fixed, plain)]
    assert np.isfinite(values[0]).all()
    np.testing.assert_allclose(*values, rtol=0.01, atol=0.01)


@settings(max_examples=6)
@given(FORMS, NAMES)
def test_every_mix_is_fitted(form, names):
    model, _, theta = models(form, names, is_numpy=True)
    data = model.simulate(KEY, theta)
    result = rk.fit(KEY, model, data, max_simulations=20_000, m=40, exact=False, progress=False)
    assert "estimate" in repr(result) and not np.any(
        (result.low > result.vector) | (result.high < result.vector)
    )
    assert rk.diagnose(KEY, model, data, theta, m=20).names
