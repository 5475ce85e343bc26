import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rankest_jax.optimizers._reach import Reach, Reading

CENTRE, RADIUS, WEIGHT = np.array([0.5, 0.4, 0.6]), 2.0, 0.3
TRIANGLE = np.array([[30.0, 20, 0], [0, 25, -15], [0, 0, 40]])
SLOPE = np.array([1.0, 0, 0])
AIM = np.linalg.inv(TRIANGLE)[0] / np.linalg.norm(np.linalg.inv(TRIANGLE)[0])


def depth(points, tilt):
    """Of an ellipsoid that is stretched on one side, and so reaches furthest off its ridge."""
    scores = (points - CENTRE) @ TRIANGLE.T
    along = scores @ AIM
    across = (scores**2).sum(-1) - along**2
    return RADIUS - jnp.sqrt(along**2 * jnp.exp(tilt * scores[..., 2]) + WEIGHT * abs(across))


@pytest.mark.parametrize(
    ("tilt", "feasible"),
    [(0.0, None), (0.2, None), (0.0, lambda x: x[..., 0] - x[..., 1] < 0.2)],
    ids=["ellipsoid", "tilted", "constrained"],
)
def test_it_reaches_as_far_as_a_fine_grid(tilt, feasible):
    def read(point):
        shape = jnp.asarray(SLOPE), jnp.asarray(TRIANGLE), jnp.array(RADIUS)
        return Reading(point, point[0], *shape, depth(point, tilt), point[0])

    start = jax.tree.map(lambda part: part.astype(float), read(jnp.asarray(CENTRE)))
    height, score = jax.jit(Reach(read, feasible, WEIGHT).highest)(start)

    grid = np.mgrid[0.5:0.7:201j, 0.15:0.55:81j, 0.4:0.8:81j].reshape(3, -1).T
    inside = (depth(grid, tilt) >= 0) & (feasible(grid) if feasible else True)
    assert height - 0.5 == pytest.approx(grid[inside, 0].max() - 0.5, rel=0.03)
    assert score >= 0.98 * height


def test_a_start_with_no_set_around_it_gives_no_height():
    def read(point):
        return Reading(
            point, point[0], *jax.tree.map(jnp.array, (SLOPE, TRIANGLE, RADIUS, -1.0, 0.0))
        )

    start = jax.tree.map(lambda part: part.astype(float), read(jnp.asarray(CENTRE)))
    assert Reach(read, None, WEIGHT).highest(start)[0] == -np.inf
