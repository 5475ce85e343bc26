import jax
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rankest_jax import ranks

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 6000)
TAUS = [(None, lambda z, y: z / y - 1), (ranks.tau_quadratic, lambda z, y: z**2 / y**2 - 1)]
smoothed = jax.jit(ranks.smoothed_rank, static_argnames=("tau", "signed"))
value_and_gradient = jax.jit(jax.value_and_grad(ranks.smoothed_rank), static_argnames="signed")


@pytest.mark.parametrize("m", [2, 11, 32769])
def test_rank_and_smoothed_rank_match_their_definitions(m):
    rng = np.random.default_rng(m)
    others = 1e4 + rng.permutation(m - 1).astype(np.float32)
    for z in (5e3, 1e4 + 0.25, 1e4 + m // 2 + 0.25, 3e5):
        values = np.append(np.float32(z), others)
        rank = 1 + (others < z).sum()
        assert ranks.rank(KEY, values) == rank
        assert ranks.pvalue(KEY, values) == pytest.approx((m - rank + 1) / m)
        for tau, plain in TAUS:
            expected = oracles.smoothed_rank(values, plain)
            assert smoothed(values, tau=tau) == pytest.approx(expected, rel=1e-6)


@given(arrays(np.float32, 9, elements=st.floats(0.125, 100, width=32)))
def test_smoothed_rank_matches_its_definition_for_any_values(values):
    assert smoothed(values) == pytest.approx(oracles.smoothed_rank(values), rel=1e-5)


@pytest.mark.parametrize("tau", [None, ranks.tau_quadratic])
@pytest.mark.parametrize("signed", [False, True])
def test_smoothed_rank_is_continuous_at_every_branch(float64, tau, signed):
    others = np.array([0.7, 3.0, 0.2, 1.1, 2.0]) - 1.5 * signed
    for k, y in enumerate(np.sort(others), start=1):
        for z in (y - 1e-9, y, y + 1e-9):
            found = smoothed(np.append(z, others), tau=tau, signed=signed)
            assert found == pytest.approx(k / 6, abs=1e-7)


@pytest.mark.parametrize("z", [0.1, 0.9, 5.0])
@pytest.mark.parametrize("signed", [False, True])
def test_gradient_matches_finite_differences(float64, z, signed):
    values = np.array([z, 0.7, 3.0, 0.2, 1.1, 2.0]) - 1.5 * signed
    expected = oracles.finite_differences(lambda v: smoothed(v, signed=signed), values)
    np.testing.assert_allclose(value_and_gradient(values, signed=signed)[1], expected, atol=1e-8)


def test_signed_values_go_through_the_stated_map():
    others = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
    for z in (-1e4, -0.3, 7.0):
        u = np.append(z, others) / 2
        expected = oracles.smoothed_rank((u + np.sqrt(u**2 + 4)) / 2)
        assert smoothed(np.append(z, others), signed=True) == pytest.approx(expected, rel=1e-5)


@given(
    st.sampled_from([-1.0, 0.0, 1.0, 2.0]),
    arrays(np.float32, 5, elements=st.sampled_from([-1.0, 0.0, 1.0, np.inf, np.nan])),
    st.booleans(),
)
def test_ties_zeros_and_infinite_alternatives_leave_it_finite_and_rising(z, others, signed):
    value, gradient = value_and_gradient(np.array([z, *others]), signed=signed)
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert smoothed(np.array([z + 0.5, *others]), signed=signed) >= value


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_the_largest(bad):
    assert ranks.rank(KEY, [bad, 1.0, 2.0]) == 3
    assert ranks.rank(KEY, [5.0, bad, 2.0]) == 2
    assert smoothed(np.array([bad, 1.0, 2.0])) == np.inf


def test_ties_are_broken_uniformly():
    found = jax.vmap(lambda key: ranks.rank(key, [1.0, 0.0, 1.0, 1.0, 1.0, 2.0]))(KEYS)
    assert oracles.uniformity_pvalue(found - 1, 4) > oracles.FALSE_ALARM


def test_slots_that_are_left_out():
    values, valid = [2.5, 0.0, 1.0, 0.0, 3.0, 0.0], [True, False, True, False, True, False]
    assert ranks.pvalue(KEY, values, valid=valid) == pytest.approx(2 / 3)
    assert ranks.rank(KEY, values, valid=valid) == 3
    assert ranks.smoothed_rank(values, valid=valid) == pytest.approx(1.75 / 3)
    assert ranks.rank(KEY, values, valid=[True] + 5 * [False]) == 6
    assert ranks.pvalue(KEY, values, valid=[True] + 5 * [False]) == 0


@pytest.mark.parametrize("kept", range(2, 21))
def test_leaving_slots_out_never_lowers_coverage(kept):
    others = np.arange(1.0, 20)
    found = jax.vmap(
        lambda z: ranks.rank(KEY, jax.numpy.append(z, others), valid=np.arange(20) < kept)
    )(np.arange(kept) + 0.5)
    assert all((found <= q).sum() * 20 >= q * kept for q in range(1, 21))


@given(st.integers(1, 999), st.integers(1000, 5000))
def test_highest_accepted_is_the_exact_ceiling(thousandths, m):
    assert ranks.highest_accepted(thousandths / 1000, m) == -(-thousandths * m // 1000)


@pytest.mark.parametrize(
    ("level", "m", "words"), [(95, 200, "0.95"), (0.95, 10, "m >= 20"), (0.999, 200, "m >= 1000,")]
)
def test_a_level_that_cannot_be_served_is_refused(level, m, words):
    with pytest.raises(ValueError, match=words):
        ranks.highest_accepted(level, m)
