"""Data, `args` and keys as users hold them give the right result, or an error that says why not."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from examples import KEY, MMD
from verbs import BOUNDS, TRUTH, assert_near_least_squares, assert_same, every_verb, noise_across

import rankest_jax as rk

DESIGN = np.outer(np.ones(30), [1, -1])
FRAME = pd.DataFrame(2 * DESIGN + noise_across(DESIGN), columns=["prey", "predator"])


def in_numpy(rng, theta):
    return theta["b"] * DESIGN + rng.standard_normal((30, 2))


def in_jax(key, theta):
    return theta["b"] * DESIGN + jax.random.normal(key, (30, 2))


def as_frame(rng, theta):
    return pd.DataFrame(in_numpy(rng, theta), columns=FRAME.columns)


MODELS = {"jax": rk.Model(in_jax, BOUNDS), "python": rk.Model.from_numpy(as_frame, BOUNDS)}
both_kinds = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def assert_refused_by_every_verb(model, data, words):
    at_truth = (rk.rank, rk.pvalue, rk.reference_values, rk.smoothed_rank, rk.plot.simulations)
    for verb in (*at_truth, rk.objective, rk.region, rk.estimate, rk.fit):
        with pytest.raises((TypeError, ValueError), match=words):
            verb(KEY, model, data, *[TRUTH] * (verb in at_truth))


def test_columns_are_matched_by_name():
    found = every_verb(MODELS["python"], FRAME[["predator", "prey"]])
    assert_near_least_squares(found, DESIGN, FRAME)
    plain = rk.reference_values(KEY, MODELS["python"], FRAME.to_numpy(), TRUTH, m=40)
    np.testing.assert_array_equal(found["reference_values"], plain)


def test_runs_whose_columns_change_their_order_are_matched_too():
    def reordering(rng, theta):
        return as_frame(rng, theta).iloc[:, :: 1 if theta["b"] < 1 else -1]

    models = rk.Model.from_numpy(reordering, BOUNDS), MODELS["python"]
    assert_same(*(rk.sample(KEY, model, TRUTH, m=3) for model in models))


def test_named_summaries_are_matched_by_name():
    model = rk.Model.from_numpy(lambda rng, t: as_frame(rng, t).mean(), BOUNDS)
    found = [
        rk.reference_values(KEY, model, data, TRUTH, m=9, reference=MMD)
        for data in (FRAME.mean()[::-1], FRAME.mean().to_numpy())
    ]
    np.testing.assert_array_equal(*found)
    assert_refused_by_every_verb(model, pd.Series({"prey": 1.0, "hare": 2.0}), "hare.*by name")


@pytest.mark.parametrize(
    ("names", "words"), [(["prey", "lynx"], "lynx.*predator.*by name"), (["prey"] * 2, "'prey'")]
)
def test_other_or_repeated_names_are_refused(names, words):
    assert_refused_by_every_verb(MODELS["python"], FRAME.set_axis(names, axis=1), words)


def test_a_simulator_or_args_with_repeated_names_is_refused():
    twice = FRAME.set_axis(["x", "x"], axis=1)
    with pytest.raises(ValueError, match="'x' more than once"):
        rk.Model.from_numpy(lambda rng, t: twice + rng.random(), BOUNDS)
    with pytest.raises(ValueError, match="'x' more than once"):
        rk.Model(in_jax, BOUNDS, args=twice)


def test_mmd2_matches_columns_by_name():
    assert rk.mmd2(FRAME, FRAME[["predator", "prey"]], kernel=rk.kernels.energy()) < 1e-5


@both_kinds
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (FRAME.astype({"predator": str}), r"data\['predator'\] must hold numbers"),
        (FRAME.astype({"predator": str}).astype(object), r"data\['predator'\] must hold numbers"),
        (pd.Series(["1.5", "2"], name="height"), r"data\['height'\] must hold numbers.*to_numeric"),
        (
            FRAME.assign(predator=pd.array([1] * 7 + [pd.NA] * 23)),
            r"data\['predator'\] at row 7 is missing",
        ),
        (FRAME.assign(predator=[1.5, pd.NA] * 15), r"data\['predator'\] at row 1 is missing"),
        (FRAME + 1j, "data is complex, but the simulator returns real"),
    ],
    ids=["text", "text_as_objects", "series", "nullable", "na_as_object", "complex"],
)
def test_text_and_missing_values_are_refused_by_name(model, data, words):
    assert_refused_by_every_verb(model, data, words)


def test_nullable_and_mixed_columns_are_numbers():
    whole = FRAME.round()
    found = [
        rk.reference_values(KEY, MODELS["jax"], data, TRUTH, m=40)
        for data in (whole.astype({"prey": "Int64", "predator": object}), whole.to_numpy())
    ]
    np.testing.assert_array_equal(*found)


# Only the imaginary part tells b.
WAVE = np.full(30, 1j)
SIGNAL = 2 * WAVE + noise_across(WAVE)
COMPLEX = {
    "jax": lambda: rk.Model(
        lambda key, t: t["b"] * WAVE + 2**0.5 * jax.random.normal(key, (30,), complex), BOUNDS
    ),
    "python": lambda: rk.Model.from_numpy(
        lambda rng, t: t["b"] * WAVE + [1, 1j] @ rng.standard_normal((2, 30)), BOUNDS
    ),
}


@pytest.mark.parametrize("kind", COMPLEX)
def test_both_parts_of_a_complex_number_count(kind):
    model = COMPLEX[kind]()
    found = every_verb(model, jnp.asarray(SIGNAL) if kind == "jax" else SIGNAL)
    assert_near_least_squares(found, WAVE, SIGNAL)
    for runs in (found["sample"].extras, model.simulate(KEY, TRUTH)):
        assert runs.shape[-1] == 30 and abs(runs.mean() - 2j) < 1

    # The user's own functions get complex numbers, and may give them back as features.
    own = rk.references.custom(lambda theta, x: x.imag.mean())
    assert rk.reference_values(KEY, model, SIGNAL, TRUTH, reference=own)[0] == pytest.approx(2)
    mean = rk.references.simulated_score(lambda x: [x.mean()])
    assert rk.rank(KEY, model, SIGNAL, {"b": 0.0}, m=40, reference=mean) == 40


def test_mmd2_counts_both_parts_and_a_complex_statistic_or_theta_is_refused():
    parts = [np.column_stack([z.real, z.imag]) for z in (SIGNAL, SIGNAL.real)]
    found = rk.mmd2(jnp.asarray(SIGNAL), SIGNAL.real, kernel=rk.kernels.rbf(1.0))
    assert found == pytest.approx(oracles.mmd2(*parts, oracles.gaussian(1)), rel=1e-4)
    model = COMPLEX["jax"]()
    with pytest.raises(TypeError, match="statistic must be real"):
        rk.rank(KEY, model, SIGNAL, TRUTH, reference=rk.references.custom(lambda t, x: x.mean()))
    with pytest.raises(TypeError, match="theta must be real"):
        rk.rank(KEY, model, SIGNAL, {"b": jnp.array(2 + 1j)})


@both_kinds
@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg", "threefry4x32"])
def test_every_kind_of_key_gives_right_results(model, impl):
    if model.python_simulator:
        model = rk.Model.from_numpy(in_numpy, BOUNDS)
    found = every_verb(model, FRAME, jax.random.key(0, impl=impl))
    assert_near_least_squares(found, DESIGN, FRAME)


def test_with_rbg_keys_a_gradient_is_right_and_a_batch_is_its_members(float64):
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 3)
    model = rk.Model(in_jax, BOUNDS)

    @jax.jit
    def smoothed(b, key=keys[0]):
        return rk.smoothed_rank(key, model, FRAME, {"b": b}, m=20, reference=MMD)

    expected = oracles.finite_differences(smoothed, 1.7)
    assert expected != 0 and jax.grad(smoothed)(1.7) == pytest.approx(expected, rel=1e-4)
    alone = [smoothed(1.7, key) for key in keys]
    assert len(set(map(float, alone))) == 3
    np.testing.assert_allclose(jax.vmap(smoothed, (None, 0))(1.7, keys), alone)


def test_counts_can_be_drawn_when_the_default_generator_is_rbg():
    with jax.default_prng_impl("rbg"):
        runs = rk.sample(jax.random.PRNGKey(0), rk.models.poisson(100), {"rate": 3.0}, m=20).extras
    assert runs.mean() == pytest.approx(3, abs=0.2)


STAMPS = 1.7e9 + np.arange(3.0)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (STAMPS, "args to float32 would erase"),
        ({"t": STAMPS.tolist()}, r"args\['t'\] to float32 would erase"),
        (pd.DataFrame({"t": [*STAMPS, np.nan]}), r"args\['t'\] to float32 would erase"),
        (np.stack([STAMPS, np.arange(3)]), "would erase"),
        (2**32 + np.arange(3), "integers beyond the range of int32"),
        ([2**32, 2**32 + 1], "integers beyond the range of int32"),
    ],
)
def test_args_that_32_bits_would_spoil_are_refused_and_64_keep_them(args, words):
    def simulate(key, theta, args):
        values = jnp.hstack([jnp.ravel(leaf) for leaf in jax.tree.leaves(args)])
        return values[1] - values[0] + 0 * jax.random.normal(key)

    with pytest.raises(ValueError, match=f"{words}.*jax_enable_x64"):
        rk.Model(simulate, BOUNDS, args=args)
    with jax.enable_x64(True):
        assert rk.Model(simulate, BOUNDS, args=args).simulate(KEY, TRUTH) == 1


def test_a_python_simulator_gets_such_args_as_they_are():
    model = rk.Model.from_numpy(
        lambda rng, t, x: np.diff(x) + 0 * rng.random(), BOUNDS, args=STAMPS
    )
    assert model.simulate(KEY, TRUTH).tolist() == [1, 1]


def test_the_start_method_can_still_be_set_after_calls_with_bars():
    code = """if True:
        import multiprocessing, jax, rankest_jax as rk
        key, theta, mean = jax.random.key(0), {"b": 0.5}, lambda t, x: abs(x.mean() - 0.5)
        options = {"m": 20, "reference": rk.references.custom(mean), "progress": True}
        model = rk.Model.from_numpy(lambda rng, t: rng.random(3), {"b": (0, 1)})
        rk.region(key, model, [0.1, 0.5, 0.9], grid={"b": [0.5]}, **options)
        rk.coverage(key, model, theta, repeats=2, **options)
        rk.estimate(key, model, [0.1, 0.5, 0.9], init=theta, **options)
        multiprocessing.set_start_method("spawn")
        print(multiprocessing.get_start_method())
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "spawn\n" and "2/2" in run.stderr, run.stderr
