"""Outputs of several parts, of varying length, and with gaps."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from examples import KEY
from scipy import stats
from verbs import BOUNDS, TRUTH, assert_same

import rankest_jax as rk
from rankest_jax.simulation import ragged

RNG = np.random.default_rng
FIRST, SECOND = (2 + stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (30, 12))
FIRST, SECOND = RNG(0).permutation(FIRST), RNG(1).permutation(SECOND)


def experiments(key, theta):
    noise = jax.random.normal(key, (42,))
    return {"first": theta["b"] + noise[:30], "second": theta["b"] + noise[30:]}


def events(key, theta):
    times = jax.random.exponential(key, (120,)).cumsum() / theta["rate"]
    return rk.Ragged(times, (times < 10).sum())


def numpy_events(rng, theta):
    return rk.Ragged(rng.uniform(0, 10, rng.poisson(10 * theta["rate"])))


def assert_near(result, best, error):
    assert result.ok and abs(result.vector[0] - best) < 0.7 * error
    assert 3 * error < result.high[0] - result.low[0] < 5.5 * error


@pytest.mark.parametrize("is_numpy", [False, True])
def test_two_experiments_are_pooled(is_numpy):
    if is_numpy:
        model = rk.Model.from_numpy(
            lambda r, t: (r.normal(t["b"], 1, 30), r.normal(t["b"], 1, 12)), BOUNDS
        )
        data = [pd.Series(FIRST), list(SECOND)]
    else:
        model, data = rk.Model(experiments, BOUNDS), {"second": SECOND, "first": FIRST}
    assert_near(rk.fit(KEY, model, data, progress=False), 2, 42**-0.5)
    for reference in (None, rk.references.mmd()):
        region = rk.region(KEY, model, data, grid={"b": [0, 2, 4]}, m=40, reference=reference)
        assert region.mask.tolist() == [False, True, False]
    assert rk.coverage(KEY, model, TRUTH, repeats=4, m=20).ranks.min() > 0
    extras = rk.sample(KEY, model, TRUTH, m=3).extras
    assert [part.shape for part in jax.tree.leaves(extras)] == [(3, 30), (3, 12)]


def test_parts_of_equal_length_are_the_columns_of_one_table():
    def table(key, theta):
        return theta["b"] + jax.random.normal(key, (30, 2))

    named = rk.Model(lambda k, t: dict(zip("xy", table(k, t).T, strict=True)), BOUNDS)
    frame = pd.DataFrame({"y": FIRST[::-1], "x": FIRST})
    expected = rk.reference_values(KEY, rk.Model(table, BOUNDS), frame[["x", "y"]], TRUTH)
    assert_same(rk.reference_values(KEY, named, frame, TRUTH), expected)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"first": FIRST}, r"parts \['first'\].*\['first', 'second'\]"),
        ({"first": FIRST, "second": FIRST}, r"data\['second'\] has shape \(30,\)"),
        ((FIRST, SECOND), "is no dict"),
        ({"first": FIRST, "second": {"x": SECOND}}, r"data\['second'\] is a dict"),
        (
            {"first": FIRST, "second": SECOND * np.nan},
            r"\['second'\] at index.*\"drop\".*censoring",
        ),
    ],
)
def test_data_of_another_structure_is_refused_by_name(data, words):
    with pytest.raises((ValueError, TypeError), match=words):
        rk.rank(KEY, rk.Model(experiments, BOUNDS), data, TRUTH)


@pytest.mark.optimised
@pytest.mark.parametrize("is_numpy", [False, True])
def test_the_count_of_events_gives_their_rate_in_any_order(is_numpy):
    make, simulate = (rk.Model.from_numpy, numpy_events) if is_numpy else (rk.Model, events)
    model, times = make(simulate, {"rate": (0.1, 8)}), RNG(2).uniform(0, 10, 40)
    result = rk.fit(KEY, model, times, progress=False)
    assert_near(result, 4, 40**0.5 / 10)
    assert rk.rank(KEY, model, np.sort(times), result.theta) == rk.rank(
        KEY, model, times, result.theta
    )
    assert rk.pvalue(KEY, model, [], {"rate": 4.0}) <= 0.01
    regular = rk.estimate(KEY, model, np.linspace(0.1, 9.9, 40), progress=False)
    assert regular.rejected and "spacing" in regular.message


def test_padding_changes_nothing_and_too_long_a_run_has_failed():
    def padded(filler):
        def simulate(key, theta):
            values, length = events(key, theta)
            return rk.Ragged(jnp.where(jnp.arange(120) < length, values, filler), length)

        return rk.Model(simulate, {"rate": (0.1, 8)})

    data, theta = RNG(2).uniform(0, 10, 40), {"rate": 4.0}
    total = rk.references.custom(lambda t, x: x.values.sum() + x.length)
    for reference in (None, total):
        values = [
            rk.reference_values(KEY, padded(f), data, theta, reference=reference)
            for f in (np.nan, 7)
        ]
        assert_same(*values)
    assert values[0][0] == pytest.approx(data.sum() + 40)

    cramped = rk.Model(
        lambda k, t: rk.Ragged(events(k, t)[0][:40], events(k, t)[1]), {"rate": (0.1, 8)}
    )
    lengths = rk.sample(KEY, cramped, theta).extras.length
    assert 35 < np.median(lengths) <= lengths.max() == 40
    with pytest.raises(ValueError, match=r"41 rows.*room for 40"):
        rk.rank(KEY, cramped, np.arange(41.0), theta)


def test_a_varying_length_without_ragged_is_refused_with_that_cure():
    with pytest.raises(TypeError, match="Ragged"):
        rk.Model(lambda k, t: (x := t["b"] + jax.random.normal(k, (9,)))[x < 0], BOUNDS)
    model = rk.Model.from_numpy(lambda rng, t: np.asarray(numpy_events(rng, t)), {"rate": (0.1, 8)})
    with pytest.raises(ValueError, match="Ragged"):
        rk.sample(KEY, model, {"rate": 4.0})


@pytest.mark.parametrize("xp", [np, jnp])
def test_the_tables_of_a_ragged_part_against_numpy(xp):
    values = RNG(3).normal(size=(1, 50, 2)) * (np.arange(50) < 40)[:, None]
    overall, bins, first, second = ragged.tables(xp, xp.asarray(values), xp.asarray([40]))
    times, marks = values[0, np.argsort(values[0, :40, 0])].T
    gaps = np.diff(times) / np.ptp(times) * 40
    np.testing.assert_allclose(overall[0, :2], [40**0.5, np.exp(-gaps).sum() / 40], atol=1e-5)
    counts = np.round(bins[0] ** 2 - 0.375)
    assert abs(counts - np.histogram(times, 96)[0]).sum() <= 2 and counts.sum() == 40
    np.testing.assert_allclose(
        first[0], [*times[[0, -1]], *times.reshape(10, 4).mean(1)], atol=1e-5
    )
    np.testing.assert_allclose(second[0, -4:], marks.reshape(4, 10).mean(1), atol=1e-5)


def test_dropped_cells_play_no_part():
    def simulate(key, theta):
        return (theta["b"] + jax.random.normal(key, (42,))).at[0].set(jnp.nan)

    model, is_gap = rk.Model(simulate, BOUNDS), np.arange(42) % 3.5 < 1
    data = np.ma.array(np.full(42, 99.0), mask=is_gap)
    data[~is_gap] = FIRST
    assert_near(rk.fit(KEY, model, data, missing="drop"), 2, 30**-0.5)
    size = rk.references.custom(lambda theta, x: x.size + x.mean())
    assert rk.reference_values(KEY, model, data, TRUTH, missing="drop", reference=size)[
        0
    ] == pytest.approx(32)
    assert (
        rk.plot.simulations(KEY, model, data, TRUTH, missing="drop").lines[0].get_xdata().size == 30
    )


def test_parts_and_gaps_are_the_same_under_jit_and_vmap():
    def simulate(key, theta):
        return experiments(key, theta) | {"events": events(key, {"rate": 4.0})}

    def values(data):
        return rk.reference_values(
            KEY, model, data, TRUTH, m=20, missing="drop", reference=rk.references.mmd()
        )

    model = rk.Model(simulate, BOUNDS)
    batch = jax.vmap(model.simulate, (0, None))(jax.random.split(KEY), TRUTH)
    batch["first"] = batch["first"].at[1, 3:9].set(jnp.nan)
    alone = [values(jax.tree.map(lambda part, i=i: part[i], batch)) for i in range(2)]
    np.testing.assert_allclose(jax.jit(jax.vmap(values))(batch), alone, rtol=1e-3)
