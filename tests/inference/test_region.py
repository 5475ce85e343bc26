import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, normal_data
from scipy import stats

import rankest_jax as rk
from rankest_jax.search.grid import Grid, flood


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


def test_a_rank_that_equals_the_highest_accepted_is_in_the_region():
    inputs, options = (KEY, NORMAL, normal_data()), {"m": 100, "reference": MMD}
    rank = int(rk.rank(*inputs, {"mu": -3.0, "sigma": 3.0}, **options))
    grid = {"mu": [-3.0], "sigma": [3.0]}
    for highest in (rank - 1, rank):
        found = rk.region(*inputs, grid=grid, level=highest / 100, **options)
        assert found.mask.item() == (highest == rank)


def test_a_slice_has_the_volume_of_its_own_dimension():
    found = region(np.linspace(-8, 0, 21), [3.0])
    assert found.mask.any() and found.volume == pytest.approx(found.mask.sum() * 0.4)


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


def test_a_simulator_may_close_over_a_mapped_value():
    def ranks(shift):
        model = rk.Model(lambda key, t: NORMAL.simulate(key, t) + shift, NORMAL.bounds)
        return region(np.array([-4.0, -3.0, -2.0]), [3.0], model=model).ranks

    plain, shifted = jax.vmap(ranks)(jnp.array([0.0, 1.0]))
    np.testing.assert_array_equal(shifted[:2], plain[1:])


def test_a_chosen_grid_holds_the_whole_region():
    found = rk.region(KEY, NORMAL, normal_data(), m=40, reference=MMD)
    assert not found.cut and 0.2 < found.mask.mean() < 0.8


def test_a_chosen_grid_follows_a_thin_region_in_two_parts(capsys):
    def simulate(key, theta):
        total, gap = theta["a"] + theta["b"], theta["a"] - theta["b"]
        return jnp.array([total**2, gap]) + jnp.array([0.01, 0.1]) * jax.random.normal(key, (2,))

    model = rk.Model(simulate, {"a": (-3, 3), "b": (-3, 3)})
    found = rk.region(KEY, model, [4.0, 0.0], m=400, progress=True)
    total = np.add.outer(*found.grid.values())
    # Each part is an ellipse with these deviations of a + b and a − b.
    area = np.pi * stats.chi2.ppf(0.95, 2) * (0.01 / 4) * 0.1 / 2
    assert (found.mask & (total > 0)).sum() == pytest.approx(int(found.mask.sum()) / 2, rel=0.2)
    assert found.volume == pytest.approx(2 * area, rel=0.2)
    assert not found.cut and not found.coarse and "θ" in capsys.readouterr().err


def test_a_region_is_followed_up_to_the_edges_of_its_grid():
    def rank(indices):
        assert len(indices)
        return np.ones(len(indices), int)

    assert flood(rank, Grid((np.arange(5),), np.array([[2]])), 200).tolist() == [1] * 5


def test_threads_keep_the_callers_64_bits(float64):
    model = rk.Model(lambda key, t: t["a"] + jax.random.normal(key, (4,)), {"a": (0, 2e9)})
    mean = rk.references.custom(lambda theta, x: abs(x.mean() - theta["a"]))
    grid = {"a": 1e9 + np.array([-3, -0.5, 0, 0.5, 3])}
    # Threads take only calls that have been compiled.
    for _ in range(2):
        found = rk.region(KEY, model, np.full(4, 1e9), grid=grid, reference=mean, m=10_000)
        assert found.mask.tolist() == [False, True, True, True, False]


def test_the_projection_on_a_pair_is_the_ellipse_of_its_marginal():
    mixing = np.float32([[1, 0, 0, 0], [0, 1, 0, 0], [2, 1, 1, 0], [1, -1, 3, 1]])
    model = rk.Model(
        lambda key, theta: mixing @ theta["x"] + jax.random.normal(key, (4,)),
        {"x": (np.full(4, -50), np.full(4, 50))},
    )
    grid = {"x[0]": np.linspace(-4, 4, 9), "x[2]": np.linspace(-10, 10, 11)}
    found = rk.region(KEY, model, np.zeros(4), grid=grid, m=400, project=("x[2]", "x[0]"))
    points = np.stack(np.meshgrid(grid["x[2]"], grid["x[0]"], indexing="ij"), -1)
    covariance = np.linalg.inv(mixing.T @ mixing)[np.ix_([2, 0], [2, 0])]
    distances = (points @ np.linalg.inv(covariance) * points).sum(-1) / stats.chi2.ppf(0.95, 4)
    assert list(found.grid) == ["x[2]", "x[0]"]
    assert found.mask[distances < 0.8].all() and not found.mask[distances > 1.25].any()

    with pytest.raises(ValueError, match="project="):
        rk.region(KEY, model, np.zeros(4))
    with pytest.raises(ValueError, match="must name some of"):
        rk.region(KEY, model, np.zeros(4), project=("x[0]", "y"))
    with pytest.raises(ValueError, match="needs a grid"):
        jax.jit(lambda data: rk.region(KEY, model, data, project="x[0]"))(np.zeros(4))
