import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankest_jax.simulation.box import Box
from rankest_jax.simulation.space import Space

BOUNDS = [(-10, 10), (0.1, 10), (0.01, 1), (1e-13, 1e-5), (1e5, 1e9), (0, 0.3), (-1e-8, 3e-8)]


@given(st.sampled_from(BOUNDS), st.floats(0, 1, width=32))
def test_the_unit_cube_maps_into_the_bounds_and_back(bounds, share):
    space = Space.of(Box.of({"x": bounds}))
    vector = space.vector(space.from_unit(jnp.array([share])))
    assert bounds[0] <= float(vector[0]) <= bounds[1]
    assert space.to_unit(space.point(vector))[0] == pytest.approx(share, abs=1e-5)


def test_wide_positive_ranges_are_logarithmic():
    space = Space.of(Box.of({"wide": (1e-6, 1e2), "narrow": (1, 9)}))
    np.testing.assert_allclose(space.vector(space.from_unit(0.5)), [1e-2, 5], rtol=1e-5)


def test_arrays_flatten_in_the_users_order():
    layout = Box.of({"w": (np.zeros((2, 1)), 1), "b": (0, 1)}).layout
    vector = layout.flatten({"b": 0.3, "w": [[0.1], [0.2]]})
    assert layout.labels == ("w[0, 0]", "w[1, 0]", "b")
    assert vector.tolist() == [0.1, 0.2, 0.3]
    assert layout.unflatten(vector)["w"].tolist() == [[0.1], [0.2]]
