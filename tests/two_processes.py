"""One of two `jax.distributed` processes: `two_processes.py FOLDER INDEX`.

Run it only in a network namespace that has nothing but loopback.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np


def results(mesh):
    import rankest_jax as rk

    key, model, theta = jax.random.key(0), rk.models.exponential(20), {"rate": 2.0}
    data, grid = model.simulate(key, theta), {"rate": np.linspace(1, 4, 7)}
    mean = rk.references.custom(lambda theta, x: abs(theta["rate"] * x.mean() - 1))
    return (
        rk.reference_values(key, model, data, theta, mesh=mesh),
        rk.region(key, model, data, grid=grid, reference=mean, mesh=mesh),
        rk.coverage(key, model, theta, repeats=9, reference=mean, mesh=mesh),
    )


if __name__ == "__main__":
    folder, index = sys.argv[1:]
    jax.distributed.initialize(
        coordinator_address="127.0.0.1:5601",
        coordinator_bind_address="127.0.0.1:5601",
        num_processes=2,
        process_id=int(index),
        local_device_ids=[0],
        cluster_detection_method="deactivate",
    )
    found = results(jax.make_mesh((2,), ("hosts",)))
    Path(folder, index).write_bytes(pickle.dumps(jax.device_get(found)))
