"""A model holds its functions as they were when it was built, and a call as they are when made."""

import dataclasses
import pickle
import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, compiles
from verbs import BOUNDS, TRUTH, assert_near_least_squares, assert_same, every_verb, noise_across

import rankest_jax as rk

HERE = sys.modules[__name__]
FIRST = np.linspace(0.5, 1.5, 30, dtype="float32")
DATA = 2 * (3 * FIRST) + noise_across(FIRST)
X, LIMIT = FIRST, 5.0


def line(key, theta, x):
    return theta["b"] * x + jax.random.normal(key, (30,))


def reading_a_global(key, theta):
    return line(key, theta, X)


@dataclasses.dataclass
class Plain:
    x: jax.Array

    def __call__(self, key, theta):
        return line(key, theta, self.x)


class Module(eqx.Module):
    x: jax.Array

    def __call__(self, key, theta):
        return line(key, theta, self.x)


@pytest.fixture(scope="module")
def expected():
    found = every_verb(rk.Model(lambda key, t, x=3 * FIRST: line(key, t, x), BOUNDS), DATA)
    assert_near_least_squares(found, 3 * FIRST, DATA)
    return found


def test_a_new_model_reads_a_changed_global_and_the_old_one_does_not(expected, monkeypatch):
    old = rk.Model(reading_a_global, BOUNDS)
    before = every_verb(old, DATA)
    assert before["fit"].theta["b"] == pytest.approx(6, abs=0.2)
    monkeypatch.setattr(HERE, "X", 3 * FIRST)
    new = rk.Model(reading_a_global, BOUNDS)
    assert_same(every_verb(new, DATA), expected)
    assert_same(every_verb(old, DATA), before)
    np.testing.assert_array_equal(new.simulate(KEY, TRUTH), line(KEY, TRUTH, 3 * FIRST))
    np.testing.assert_array_equal(old.simulate(KEY, TRUTH), line(KEY, TRUTH, FIRST))


def test_a_changed_attribute_or_a_write_to_an_array_reaches_only_later_models(expected):
    simulator = Plain(FIRST.copy())
    old = rk.Model(simulator.__call__, BOUNDS)
    rk.fit(KEY, old, DATA, m=40)
    simulator.x *= 3
    new = rk.Model(simulator.__call__, BOUNDS)
    simulator.x *= 5
    assert_same(every_verb(new, DATA), expected)
    np.testing.assert_array_equal(old.simulate(KEY, TRUTH), line(KEY, TRUTH, FIRST))


def add_limit(total, _):
    return total + LIMIT, None


@pytest.mark.parametrize(
    "read",
    [
        lambda: LIMIT,
        jax.jit(lambda: jnp.full(30, LIMIT)),
        lambda: jax.lax.scan(add_limit, 0.0, length=1)[0],
        lambda: jax.pure_callback(lambda x=LIMIT: np.float32(x), jnp.zeros(())),
    ],
    ids=["number", "jit", "scan", "callback"],
)
def test_a_number_is_read_anew_also_where_jax_has_cached_it(read, monkeypatch):
    def runs():
        model = rk.Model(lambda key, t: line(key, t, read()), BOUNDS)
        return rk.sample(KEY, model, TRUTH, m=2).extras

    before = runs()
    monkeypatch.setattr(HERE, "LIMIT", 6.0)
    np.testing.assert_allclose(runs() - before, 2, atol=1e-5)


def test_a_custom_derivative_is_never_that_of_an_earlier_model():
    def slope(steepness):
        rounded = jax.custom_jvp(lambda b: jnp.round(b))
        rounded.defjvp(lambda at, move: (jnp.round(at[0]), steepness * move[0]))
        model = rk.Model(lambda key, t: line(key, {"b": rounded(t["b"])}, 1.0), BOUNDS)
        return gradient(model)

    gradient = jax.jit(lambda model: jax.grad(lambda b: model.simulate(KEY, {"b": b})[0])(2.0))
    assert (slope(3.0), slope(4.0)) == (3, 4)


def test_a_constraint_is_held_as_it_was(monkeypatch):
    def ranks(model):
        return rk.region(KEY, model, DATA - 4 * FIRST, grid={"b": [2.0]}, m=40).ranks

    def constraint(theta):
        return theta["b"] < LIMIT

    old = rk.Model(reading_a_global, BOUNDS, constraint=constraint)
    assert ranks(old) < 40
    monkeypatch.setattr(HERE, "LIMIT", 1.0)
    new = rk.Model(reading_a_global, BOUNDS, constraint=constraint)
    assert ranks(old) < 40 and ranks(new) == 40
    python = rk.Model.from_numpy(lambda rng, t: rng.random(30), BOUNDS, constraint=constraint)
    monkeypatch.setattr(HERE, "LIMIT", 5.0)
    for model in (new, python):
        with pytest.raises(ValueError, match="does not meet"):
            rk.rank(KEY, model, DATA, TRUTH)


def test_a_python_simulator_is_read_at_each_call(monkeypatch):
    model = rk.Model.from_numpy(lambda rng, t: t["b"] * X + rng.standard_normal(30), BOUNDS)
    assert rk.estimate(KEY, model, DATA, m=40).theta["b"] == pytest.approx(6, abs=0.2)
    monkeypatch.setattr(HERE, "X", 3 * FIRST)
    assert_near_least_squares(every_verb(model, DATA), 3 * FIRST, DATA)


def test_derived_quantities_are_read_at_each_call(monkeypatch):
    model, derived = rk.Model(Plain(3 * FIRST), BOUNDS), {"end": lambda t: t["b"] * jnp.mean(X)}
    before = rk.fit(KEY, model, DATA, derived=derived, m=40)
    monkeypatch.setattr(HERE, "X", 3 * FIRST)
    after = rk.fit(KEY, model, DATA, derived=derived, m=40)
    assert before.derived["end"] == pytest.approx(float(before.theta["b"]), rel=1e-5)
    assert after.derived["end"] == pytest.approx(3 * float(after.theta["b"]), rel=1e-5)
    np.testing.assert_allclose(
        after.intervals["end"], 3 * np.ravel(after.intervals["b"]), rtol=0.01
    )


# Each takes a function that gives x.
REFERENCES = {
    "statistic": lambda x: rk.references.custom(lambda t, y: ((y - t["b"] * x()) @ x()) ** 2),
    "features": lambda x: rk.references.simulated_score(lambda y: [y @ (x() - 1.2)]),
    "likelihood": lambda x: rk.references.score(lambda t, y: -((y - t["b"] * x()) ** 2).sum()),
    "kernel": lambda x: rk.references.mmd(lambda a, b: jnp.exp(-abs(a - b) / jnp.mean(x()))),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_is_read_at_each_call(name, monkeypatch):
    def values(reference):
        if name == "statistic":
            return every_verb(model, DATA, reference=reference)
        return rk.reference_values(KEY, model, DATA, TRUTH, m=9, reference=reference)

    model, reference = rk.Model(Plain(3 * FIRST), BOUNDS), REFERENCES[name](lambda: X)
    before = values(reference)
    monkeypatch.setattr(HERE, "X", 3 * FIRST)
    after = values(reference)
    assert_same(after, values(REFERENCES[name](lambda x=X: x)))
    with pytest.raises(AssertionError):
        assert_same(after, before)


def test_a_kernel_of_mmd2_and_tau_are_read_at_each_call(monkeypatch):
    def kernel(x, y):
        return LIMIT * x @ y

    def tau(z, y):
        return LIMIT + 0 * z

    model, mean = rk.Model(Plain(FIRST), BOUNDS), rk.references.custom(lambda t, y: y.mean())
    for limit in (5.0, 7.0):
        monkeypatch.setattr(HERE, "LIMIT", limit)
        assert rk.mmd2([0.0], [1.0], kernel=kernel) == limit
        smoothed = rk.smoothed_rank(KEY, model, DATA, TRUTH, m=4, reference=mean, tau=tau)
        assert smoothed == (3 + limit) / 4


@pytest.mark.parametrize("kind", [Plain, Module])
def test_a_second_instance_works_and_compiles_nothing(kind, expected):
    every_verb(rk.Model(kind(jnp.asarray(FIRST)), BOUNDS), DATA)
    model = rk.Model(kind(jnp.asarray(3 * FIRST)), BOUNDS)
    assert_same(every_verb(model, DATA), expected)
    assert not compiles(lambda: rk.fit(KEY, model, DATA, m=40))


def test_modules_objects_text_and_sizes_in_args(expected):
    def simulate(key, theta, args):
        network, plain, name, size = args
        x = getattr(plain, name) * network(jnp.zeros(1))
        return theta["b"] * x + jax.random.normal(key, (size,))

    def model(factor):
        network = eqx.nn.MLP(1, 1, 2, 1, key=KEY)
        last = (jnp.zeros((1, 2)), jnp.full(1, factor))
        network = eqx.tree_at(lambda n: (n.layers[1].weight, n.layers[1].bias), network, last)
        return rk.Model(simulate, BOUNDS, args=(network, Plain(FIRST), "x", 30))

    rk.rank(KEY, model(1.0), DATA, TRUTH, m=40)
    second = model(3.0)
    assert not compiles(lambda: rk.rank(KEY, second, DATA, TRUTH, m=40))
    found = every_verb(second, DATA)
    assert_near_least_squares(found, 3 * FIRST, DATA)
    assert_same(found["sample"], expected["sample"])


def test_a_diffrax_solve_with_save_times():
    def simulate(key, theta):
        growth = diffrax.ODETerm(lambda t, y, b: 3 * b)
        saved = diffrax.SaveAt(ts=jnp.linspace(0.5, 1.5, 30))
        path = diffrax.diffeqsolve(
            growth, diffrax.Euler(), 0.0, 1.5, 0.5, 0.0, theta["b"], saveat=saved, max_steps=4
        )
        return path.ys + jax.random.normal(key, (30,))

    assert_near_least_squares(every_verb(rk.Model(simulate, BOUNDS), DATA), 3 * FIRST, DATA)


def test_a_model_follows_a_switch_of_precision_and_pickles():
    model = rk.Model(reading_a_global, BOUNDS)
    with jax.enable_x64(True):
        assert rk.sample(KEY, model, TRUTH, m=2).extras.dtype == np.float64
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.simulate(KEY, TRUTH), model.simulate(KEY, TRUTH))


def test_a_model_that_closes_over_integers_has_a_gradient_in_its_args():
    order = np.arange(30)[::-1]
    model = rk.Model(lambda key, t, x: line(key, t, x[order]), BOUNDS, args=FIRST)
    slope = jax.grad(lambda model: model.simulate(KEY, TRUTH)[0])(model).args
    np.testing.assert_array_equal(slope, 2 * (order == 0))
