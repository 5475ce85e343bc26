"""Four devices in this process, and two processes with a device each."""

import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, TRUTH, for_cpu_blocks, normal_data
from two_processes import results

import rankest_jax as rk

MESH = jax.make_mesh((2, 2), ("rows", "columns"), devices=jax.devices("cpu"))
RATE, THETA = rk.models.exponential(20), {"rate": 2.0}


def test_a_fit_is_that_of_one_device():
    spread = jax.device_put(normal_data(), jax.NamedSharding(MESH, jax.P("rows")))
    one, four = rk.fit(KEY, NORMAL, normal_data()), rk.fit(KEY, NORMAL, spread, mesh=MESH)
    assert four.ok and len(four.vector.devices()) == 4
    for name in ("vector", "low", "high"):
        np.testing.assert_allclose(getattr(four, name), getattr(one, name), atol=0.01)


def test_data_and_args_may_be_spread_over_devices_with_or_without_a_mesh():
    def ranks(x, mesh):
        model = rk.Model(lambda key, t, x: RATE.simulate(key, t) * x, RATE.bounds, args=x)
        options = {"grid": {"rate": [0.5, 1, 2]}, "m": 20, "reference": MMD, "mesh": mesh}
        return rk.region(KEY, model, x, **options).ranks.tolist()

    x = np.linspace(0.1, 2, 20, dtype="float32")
    spread = jax.device_put(x, jax.NamedSharding(MESH, jax.P("rows")))
    assert ranks(spread, None) == ranks(spread, MESH) == ranks(x, None)


def test_counts_that_do_not_divide_evenly_samples_and_a_gradient():
    three, data = jax.make_mesh((3,), ("d",), devices=jax.devices("cpu")[:3]), normal_data()

    def verbs(mesh):
        def smoothed(theta):
            return rk.smoothed_rank(KEY, NORMAL, data, theta, m=20, reference=MMD, mesh=mesh)

        values = rk.reference_values(KEY, NORMAL, data, TRUTH, mesh=mesh)
        return values, rk.sample(KEY, NORMAL, TRUTH, mesh=mesh), jax.grad(smoothed)(TRUTH)

    for found, expected in zip(*map(jax.tree.leaves, map(verbs, (three, None))), strict=True):
        assert len(found.devices()) == 3
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("interface", [lambda call: call, jax.jit], ids=["eager", "jit"])
@for_cpu_blocks
def test_each_device_makes_only_its_share_of_the_runs(interface):
    def count(key):
        runs.append(key.tobytes())
        return np.float32(0)

    def simulate(key, theta):
        words = jax.random.key_data(key)
        zero = jax.pure_callback(count, np.float32(0), words, vmap_method="sequential")
        return RATE.simulate(key, theta) + zero

    runs, model, data = [], rk.Model(simulate, RATE.bounds), RATE.simulate(KEY, THETA)
    options = {"m": 400, "reference": rk.references.custom(lambda t, x: x.mean()), "mesh": MESH}
    found = jax.block_until_ready(interface(lambda: rk.rank(KEY, model, data, THETA, **options))())
    # Beyond some padding, any run that the four devices did not share would count four times.
    assert len(found.devices()) == 4 and 399 <= len(set(runs)) <= len(runs) < 600


def test_bad_uses_are_refused():
    with pytest.raises(TypeError, match="make_mesh"):
        rk.rank(KEY, NORMAL, normal_data(), TRUTH, mesh=4)
    with jax.set_mesh(MESH), pytest.raises(ValueError, match=r"outside jax\.set_mesh"):
        rk.rank(KEY, NORMAL, np.zeros(50), TRUTH, mesh=MESH)


def test_two_processes_agree_with_one_device(tmp_path):
    # Gloo listens on every interface, so the processes get a network with nothing but loopback.
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c"]
    try:
        subprocess.run([*isolated, "ip link set lo up"], check=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("A network namespace cannot be made here.")
    both = 'ip link set lo up; timeout 200 "$@" 0 & timeout 200 "$@" 1 && wait $!'
    script = Path(__file__).parent.parent / "two_processes.py"
    subprocess.run([*isolated, both, "sh", sys.executable, script, tmp_path], check=True)

    values, region, study = results(None)
    for process in "01":
        found = pickle.loads((tmp_path / process).read_bytes())
        np.testing.assert_allclose(found[0], values, rtol=2e-3, atol=1e-3)
        np.testing.assert_array_equal(found[1].ranks, region.ranks)
        np.testing.assert_array_equal(found[2].ranks, study.ranks)
