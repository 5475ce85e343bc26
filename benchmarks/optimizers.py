"""On the report's examples, how often each optimiser ends at a rank no worse than the true θ's."""

import _harness as harness
import jax

import rankest_jax as rk

EXAMPLES = {
    "exponential, m = 10": (rk.models.exponential(50), {"rate": 2.0}, 10),
    "normal, m = 20": (rk.models.normal(50), {"mu": -4.0, "sigma": 3.0}, 20),
}
OPTIMIZERS = [rk.optimizers.kiefer_wolfowitz, rk.optimizers.spsa, rk.optimizers.gradient]
REFERENCE = rk.references.mmd(rk.kernels.rbf(1.0))


def successes(example, optimizer, random_start, repeats):
    model, truth, m = example
    options, count = {"m": m, "reference": REFERENCE}, 0
    for key, start_key in jax.random.split(jax.random.key(0), (repeats, 2)):
        data = model.simulate(key, truth)
        start = model.from_unit(jax.random.uniform(start_key, (len(truth),)))
        init = start if random_start else None
        result = rk.estimate(key, model, data, optimizer=optimizer, init=init, **options)
        count += int(result.rank <= rk.rank(key, model, data, truth, **options))
    jax.clear_caches()
    return f"{count} of {repeats}"


if __name__ == "__main__":
    repeats = 10 if harness.start(__doc__) else 100
    harness.header("Example", "Optimiser", "From the box alone", "From a random `init`")
    for name, example in EXAMPLES.items():
        for make in OPTIMIZERS:
            counts = [successes(example, make(), random, repeats) for random in (False, True)]
            harness.row(name, f"`{make.__name__}`", *counts)
