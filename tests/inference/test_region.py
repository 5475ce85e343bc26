import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, normal_data

import rankest_jax as rk

pytestmark = pytest.mark.usefixtures("quick_compile")


def region(mu, sigma, data=None, model=NORMAL):
    data = normal_data() if data is None else data
    return rk.region(
        KEY, model, data, grid={"sigma": sigma, "mu": mu}, m=100, reference=MMD, level=0.55
    )


def test_ranks_mask_and_volume():
    mu, sigma = np.linspace(-8, 0, 21), np.linspace(0.5, 7.5, 15)
    found = region(mu, sigma)
    expected = [
        [
            rk.rank(KEY, NORMAL, normal_data(), {"mu": a, "sigma": b}, m=100, reference=MMD)
            for b in sigma
        ]
        for a in mu
    ]
    np.testing.assert_array_equal(found.ranks, expected)
    np.testing.assert_array_equal(found.mask, found.ranks <= 55)
    assert list(found.grid) == ["mu", "sigma"] and found.level == 0.55
    assert found.mask.any() and not found.cut
    assert found.volume == pytest.approx(found.mask.sum() * 0.4 * 0.5)


def test_an_empty_region_and_a_cut_one_say_so():
    assert "empty" in region(np.linspace(5, 9, 21), np.linspace(1, 2, 15)).message
    sigma = np.linspace(0.5, 7.5, 15)
    whole = region(np.linspace(-8, 0, 21), sigma)
    inside = whole.grid["mu"][whole.mask.any(1)][0]
    assert "cut by the grid" in str(region(np.linspace(inside, 0, 21), sigma))


def test_points_that_are_not_allowed_are_never_accepted():
    model = rk.Model(NORMAL.simulate, NORMAL.bounds, constraint=lambda t: t["mu"] > -4)
    mu, sigma = np.linspace(-8, 0, 21), np.linspace(-7, 7, 15)
    allowed = (mu[:, None] > -4) & (sigma > 0)
    np.testing.assert_array_equal(
        region(mu, sigma, model=model).mask, region(mu, sigma).mask & allowed
    )


def test_under_vmap_a_bad_data_set_marks_itself_alone():
    mu, sigma = np.linspace(-8, 0, 21), np.linspace(0.5, 7.5, 15)
    data = jnp.stack([normal_data(), normal_data().at[0].set(jnp.nan)])
    found = jax.jit(jax.vmap(lambda data: region(mu, sigma, data)))(data)
    np.testing.assert_array_equal(found.ranks[0], region(mu, sigma).ranks)
    assert not found.ranks[1].any() and not found.mask[1].any() and np.isnan(found.volume[1])


def test_a_chosen_grid_holds_the_whole_region():
    found = rk.region(KEY, NORMAL, normal_data(), m=40)
    assert not found.cut and 0.2 < found.mask.mean() < 0.8
