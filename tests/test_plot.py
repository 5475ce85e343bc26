import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, NORMAL, TRUTH, normal_data
from matplotlib import pyplot
from scipy import stats

import rankest_jax as rk

MEAN = {"m": 20, "reference": rk.references.custom(lambda theta, x: abs(x.mean() - theta["mu"]))}
AXES = (jnp.linspace(-4, 4, 81), jnp.linspace(-8, 8, 41), jnp.linspace(-1, 1, 3))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def ellipse(labels):
    """A region whose 95% edge reaches 1.9 along its first axis and 3.8 along its second."""
    a, b, *_ = np.meshgrid(*AXES[: len(labels)], indexing="ij")
    ranks = np.clip(np.ceil(100 * np.hypot(a, b / 2)), 1, 200)
    return rk.Region(AXES[: len(labels)], ranks, ranks <= 190, 1, False, False, labels, 0.95, 200)


def outline(ax):
    return ax.collections[-1].get_paths()[-1].vertices.max(0)


def test_the_curves_are_the_rank_and_the_smoothed_rank():
    given = pyplot.subplots()[1]
    ax = rk.plot.ranks(KEY, NORMAL, normal_data(), TRUTH, "mu", [-3.2, 11], ax=given, **MEAN)
    at = KEY, NORMAL, normal_data(), {**TRUTH, "mu": -3.2}
    expected = [[rk.rank(*at, **MEAN) / 20, np.nan], [rk.smoothed_rank(*at, **MEAN), np.nan]]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected)
    assert ax is given and ax.get_xlabel() == "mu"


def test_a_region_has_labelled_levels_where_its_ranks_cross_them():
    ax = rk.plot.region(ellipse(("a", "b")))
    assert {text.get_text() for text in ax.texts} == {"50%", "80%", "95%"}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    np.testing.assert_allclose(outline(ax), [1.9, 3.8], rtol=0.03)


def test_the_path_runs_from_init_to_the_estimate_in_the_regions_order():
    result = rk.estimate(KEY, NORMAL, normal_data(), init=TRUTH, **MEAN)
    star, path = rk.plot.region(ellipse(("sigma", "mu")), estimate=result, path=True).lines
    np.testing.assert_allclose(path.get_xydata()[[0, -1]], [[3, -4], result.vector[::-1]], 1e-5)
    np.testing.assert_array_equal(star.get_xydata()[0], result.vector[::-1])


def test_a_corner_shows_each_pair_of_one_region_or_of_several():
    axes = rk.plot.corner(ellipse(("a", "b", "c")))
    np.testing.assert_allclose(outline(axes[1, 0]), [1.9, 3.8], rtol=0.03)
    assert [ax.get_xlabel() for ax in axes[2]] == ["a", "b", "c"] and not axes[0, 1].axison
    assert axes[0, 0].lines[0].get_ydata().argmax() == 40

    axes = rk.plot.corner(ellipse(("a", "b")), ellipse(("c", "a")))
    np.testing.assert_allclose(outline(axes[2, 0]), [3.8, 1.9], rtol=0.03)
    assert not axes[2, 1].axison


def test_iid_data_is_sorted_and_a_series_keeps_its_order():
    data = normal_data()
    *runs, line = rk.plot.simulations(KEY, NORMAL, data, TRUTH, count=4).lines
    assert len(runs) == 4 and (line.get_xdata() == np.sort(data)).all()
    series = rk.Model(NORMAL.simulate, NORMAL.bounds, rows="series")
    assert (rk.plot.simulations(KEY, series, data, TRUTH).lines[-1].get_ydata() == data).all()


def test_the_histogram_holds_every_repeat_and_its_band_is_binomial():
    *bars, band = rk.plot.coverage(rk.coverage(KEY, NORMAL, TRUTH, repeats=400, **MEAN)).patches
    assert len(bars) == 20 and sum(bar.get_height() for bar in bars) == 400
    assert (band.get_data().values == stats.binom.ppf(0.995, 400, 0.05)).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: rk.plot.region(ellipse(("a", "b", "c"))), "plot.corner"),
        (lambda: rk.plot.region(ellipse(("a", "b")), path=True), "Give estimate="),
        (lambda: rk.plot.ranks(KEY, NORMAL, normal_data(), TRUTH, "nu"), "not among"),
        (lambda: rk.plot.simulations(KEY, NORMAL, normal_data(), TRUTH, column=1), "from 0 to 0"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()
