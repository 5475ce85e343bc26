import functools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import for_cpu_blocks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rankest_jax import kernels, mmd2

KERNELS = {
    "rbf": (kernels.rbf(1.3), oracles.gaussian(1.3)),
    "laplace": (kernels.laplace(0.7), lambda r: np.exp(-r / 0.7)),
    "matern32": (kernels.matern(2.0), oracles.matern(2.0, 1.5)),
    "matern52": (kernels.matern(2.0, nu=2.5), oracles.matern(2.0, 2.5)),
    "imq": (kernels.imq(1.5), lambda r: (1 + (r / 1.5) ** 2) ** -0.5),
    "energy": (kernels.energy(), lambda r: -r),
    "sum": (
        sum([kernels.rbf(1.0), 0.5 * kernels.energy()]),
        lambda r: np.exp(-(r**2) / 2) - r / 2,
    ),
    "function": (lambda a, b: 1 / (1 + ((a - b) ** 2).sum()), lambda r: 1 / (1 + r**2)),
}
RBF, GAUSSIAN = KERNELS["rbf"]


def samples(x_rows, y_rows, columns, offset=0.0, dtype=np.float32):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(x_rows, columns)), 0.1 + 1.1 * rng.normal(size=(y_rows, columns))
    return ((offset + part / np.sqrt(columns)).astype(dtype) for part in (x, y))


def assert_matches(x, y, kernel=RBF, profile=GAUSSIAN, unbiased=False):
    np.testing.assert_allclose(
        mmd2(x, y, kernel=kernel, unbiased=unbiased),
        oracles.mmd2(x, y, profile, unbiased),
        rtol=1e-4,
        atol=1e-7,
    )


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("columns", "unbiased"), [(1, False), (3, True)])
def test_every_kernel_matches_its_definition_far_from_zero(name, columns, unbiased):
    assert_matches(*samples(1001, 777, columns, offset=1e4), *KERNELS[name], unbiased)


@pytest.mark.parametrize(
    ("x_rows", "y_rows", "columns", "unbiased"),
    [
        (1, 1, 1, False),
        (2, 3, 2, True),
        (1, 2049, 1, False),
        (5003, 4099, 1, True),
        (5003, 4099, 2, True),
        (4099, 3001, 7, False),
        (1025, 2051, 65, False),
    ],
)
@pytest.mark.optimised
def test_gaussian_at_small_and_large_odd_sizes(x_rows, y_rows, columns, unbiased):
    assert_matches(*samples(x_rows, y_rows, columns, offset=-1e3), unbiased=unbiased)


@pytest.mark.optimised
def test_many_columns_by_direct_differences():
    assert_matches(*samples(301, 203, 41), *KERNELS["laplace"])


@pytest.mark.parametrize("columns", [1, 2, 3])
@pytest.mark.optimised
def test_gaussian_on_wide_data(columns):
    rng = np.random.default_rng(1)
    x, y = samples(1501, 1501, columns)
    outlier = x.copy()
    outlier[0] = 1e9
    cauchy, spread = rng.standard_cauchy((2, *x.shape)), rng.uniform(-1e5, 1e5, (2, *x.shape))
    for pair in [(outlier, y), (x, y + 1e6), cauchy, spread, (5 * x, 5 * y), (20 * x, 20 * y)]:
        assert_matches(*(part.astype(np.float32) for part in pair))


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.optimised
def test_units_play_no_part(unit):
    for columns in (1, 3):
        x, y = samples(301, 301, columns)
        assert_matches(x * unit, y * unit, kernels.rbf(unit), oracles.gaussian(unit))


@given(arrays(np.float32, (2, 97), elements=st.floats(-40, 40, width=32)), st.floats(0.05, 20))
@pytest.mark.optimised
def test_one_column_for_any_spacing_of_points(pair, bandwidth):
    expected = oracles.mmd2(*pair, oracles.gaussian(bandwidth))
    assert mmd2(*pair, kernel=kernels.rbf(bandwidth)) == pytest.approx(expected, abs=3e-6)


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_float64_is_exact_to_its_own_rounding(float64, columns):
    x, y = samples(1001, 777, columns, offset=1e3, dtype=np.float64)
    assert mmd2(x, y, kernel=RBF) == pytest.approx(oracles.mmd2(x, y, GAUSSIAN), rel=1e-10)


def test_a_bandwidth_for_each_column():
    x, y = samples(101, 77, 2)
    expected = oracles.mmd2(x / [0.5, 3], y / [0.5, 3], oracles.gaussian(1))
    assert mmd2(x, y, kernel=kernels.rbf([0.5, 3])) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["rbf", "energy"])
@pytest.mark.parametrize("columns", [1, 3])
def test_a_sample_with_itself(name, columns):
    x, _ = samples(301, 1, columns)
    x[1] = x[0]
    value, gradient = jax.value_and_grad(functools.partial(mmd2, kernel=KERNELS[name][0]))(x, x)
    assert 0 <= value < 1e-7
    assert np.abs(gradient).max() < 1e-7


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_gives_nan(bad):
    for columns, name in [(1, "rbf"), (3, "rbf"), (3, "energy")]:
        x, y = samples(301, 301, columns)
        x[17] = bad
        assert np.isnan(mmd2(x, y, kernel=KERNELS[name][0]))


def check_nested_vmap(columns):
    rng = np.random.default_rng(2)
    xs = rng.normal(size=(3, 37, 333, columns)).astype(np.float32)
    xs[1, 5] *= 1e4
    ys, bandwidths = rng.normal(size=(37, 211, columns)).astype(np.float32), np.array([0.5, 1, 2])

    def one(x, y, bandwidth):
        return mmd2(x, y, kernel=kernels.rbf(bandwidth))

    found = jax.jit(jax.vmap(jax.vmap(one, (0, 0, None)), (0, None, 0)))(xs, ys, bandwidths)
    expected = [
        [oracles.mmd2(x, y, oracles.gaussian(bandwidth)) for x, y in zip(row, ys, strict=True)]
        for row, bandwidth in zip(xs, bandwidths, strict=True)
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("columns", [1, 2])
def test_nested_vmap_with_one_wide_sample(columns):
    check_nested_vmap(columns)


def test_accelerator_blocking_gives_the_same_values(accelerator_blocking):
    check_nested_vmap(2)
    assert_matches(*samples(2049, 1001, 1))


@pytest.mark.parametrize(
    ("name", "columns", "width"),
    [("rbf", 1, 1), ("rbf", 1, 30), ("rbf", 2, 1), ("matern32", 2, 1), ("function", 2, 1)],
)
def test_gradient_matches_finite_differences(float64, name, columns, width):
    kernel, profile = KERNELS[name]
    x, y = (width * part for part in samples(41, 150, columns, dtype=np.float64))
    batched = jax.vmap(lambda y: mmd2(x, y, kernel=kernel, unbiased=True))
    gradient = jax.grad(lambda ys: batched(ys).sum())(np.stack([y, y + 1]))[0]
    expected = oracles.finite_differences(lambda y: oracles.mmd2(x, y, profile, True), y)
    np.testing.assert_allclose(gradient, expected, atol=1e-8)


def test_gradient_in_two_long_columns_matches_finite_differences(float64):
    x, y = samples(401, 450, 2, dtype=np.float64)
    direction = np.random.default_rng(3).normal(size=x.shape)
    gradient = jax.grad(functools.partial(mmd2, kernel=RBF))(x, y)
    expected = oracles.finite_differences(lambda t: oracles.mmd2(x + t * direction, y, GAUSSIAN), 0)
    assert float((gradient * direction).sum()) == pytest.approx(expected, rel=1e-5)


def test_first_and_second_derivatives_in_the_bandwidth(float64):
    x, y = samples(141, 150, 1, dtype=np.float64)
    low, middle, high = (oracles.mmd2(x, y, oracles.gaussian(h)) for h in (0.999, 1, 1.001))

    def value(bandwidth):
        return mmd2(x, y, kernel=kernels.rbf(bandwidth))

    assert jax.jacfwd(value)(1.0) == pytest.approx((high - low) / 2e-3, rel=1e-4)
    assert jax.grad(jax.grad(value))(1.0) == pytest.approx(
        (high - 2 * middle + low) / 1e-6, rel=1e-4
    )


@pytest.mark.parametrize(("name", "columns"), [("rbf", 1), ("rbf", 4), ("function", 4)])
@pytest.mark.optimised
@for_cpu_blocks
def test_memory_is_linear_in_the_rows(name, columns):
    def scratch(rows):
        x = jax.ShapeDtypeStruct((4, rows, columns), np.float32)
        gradients = jax.jit(jax.vmap(jax.grad(functools.partial(mmd2, kernel=KERNELS[name][0]))))
        return gradients.lower(x, x).compile().memory_analysis().temp_size_in_bytes

    large = scratch(100_000)
    assert large < min(10 * scratch(10_000), 300e6)


def test_every_matrix_product_keeps_full_precision():
    x, y = samples(301, 301, 3)
    for kernel, _ in KERNELS.values():
        text = jax.jit(jax.grad(functools.partial(mmd2, kernel=kernel))).lower(x, y).as_text()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_kernels_compare_by_value():
    assert kernels.rbf(1) + kernels.imq(2) == kernels.rbf(1.0) + kernels.imq(jnp.array(2.0))
    assert len({kernels.rbf(1), kernels.rbf(1.0), kernels.laplace(1), kernels.rbf(2)}) == 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kernels.rbf(0), "positive"),
        (lambda: kernels.rbf("median"), "number"),
        (lambda: kernels.matern(1, nu=2), "0.5, 1.5 or 2.5"),
        (lambda: mmd2([1.0], [1.0], kernel=kernels.rbf), "constructor"),
        (lambda: mmd2([1.0], [1.0], kernel=kernels.rbf([1, 2])), "2 bandwidths"),
        (lambda: mmd2([[1.0, 2.0]], [1.0], kernel=RBF), "same columns"),
        (lambda: mmd2([], [1.0], kernel=RBF), "not empty"),
        (lambda: mmd2([1.0], [1.0, 2.0], kernel=RBF, unbiased=True), "two rows"),
        (lambda: mmd2(np.eye(2), np.eye(2), kernel=lambda a, b: a * b), "one number"),
        (lambda: mmd2(1e9 + np.arange(5.0), [1.0], kernel=RBF), "jax_enable_x64"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
