"""Write the fixtures of format 1. Run it with the package of commit 2454537, and no other."""

import json
import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import rankest_jax as rk

KEY = jax.random.key(0)
MEAN = rk.references.custom(lambda theta, x: (x.mean() - theta["mu"]) ** 2)
BOWL = rk.optimizers.Objective(lambda x: 50 * ((x - 0.3) ** 2).sum())
DATA = np.linspace(-1, 3, 12)


def shifted(key, theta):
    return theta["mu"] + jax.random.normal(key, (12,))


def trend(key, theta):
    return theta["mu"] * np.linspace(0, 2, 30) + jax.random.normal(key, (30,))


def gauss_newton_problems():
    """A model and data for each kind of automatic features."""
    return {
        "rows": (rk.Model(shifted, {"mu": (-5, 5)}), DATA),
        "directed": (rk.Model(trend, {"mu": (-5, 5)}), np.linspace(0, 2, 30) + np.cos(range(30))),
        "handful": (rk.Model(shifted, {"mu": (-5, 5)}, rows="independent"), DATA),
    }


def results():
    model, few = rk.Model(shifted, {"mu": (-5, 5)}), {"m": 20, "reference": MEAN}
    steps = {"optimizer": rk.optimizers.gauss_newton(steps=8), "m": 20}
    pytree = rk.Model(lambda key, theta: shifted(key, theta[0]), None)
    yield "estimate", rk.estimate(KEY, pytree, DATA, init=[{"mu": 0.0}], **steps)
    derived = {"twice": lambda theta: 2 * theta["mu"]}
    yield "fit", rk.fit(KEY, model, DATA, derived=derived, max_simulations=10**6, **steps)
    yield "region", rk.region(KEY, model, DATA, grid={"mu": np.linspace(0, 2, 9)}, **few)
    yield "coverage", rk.coverage(KEY, model, {"mu": 1.0}, repeats=6, intervals=True, **few)
    yield "samples", rk.sample(KEY, model, {"mu": 1.0}, m=3)
    for name in ("kiefer_wolfowitz", "spsa", "gradient"):
        optimizer = getattr(rk.optimizers, name)(steps=3)
        yield name, rk.optimizers.minimize(KEY, optimizer, BOWL, [0.9, 0.6])
    for name, problem in gauss_newton_problems().items():
        objective = rk.objective(KEY, *problem, reference=rk.references.simulated_score(n_extra=1))
        optimizer = rk.optimizers.gauss_newton(steps=1)
        yield f"gauss_newton_{name}", rk.optimizers.minimize(KEY, optimizer, objective, [0.7])


def contents(result):
    """What a result shows, and the sum of each of its arrays."""
    leaves = [
        jax.random.key_data(leaf) if "key" in str(getattr(leaf, "dtype", "")) else leaf
        for leaf in jax.tree.leaves(result)
    ]
    text = "" if isinstance(result, tuple) else str(result)
    return {"text": text, "sums": [float(np.sum(leaf, dtype=float)) for leaf in leaves]}


if __name__ == "__main__":
    folder, record = Path(sys.argv[1]), {}
    for name, result in results():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(result))
        record[name] = contents(result)
    (folder / "contents.json").write_text(json.dumps(record, indent=1) + "\n")
