"""NumPy versions of some benchmark models, and the summaries that are usual for them in ABC."""

import time

import numpy as np


def normal(rng, theta):
    return theta["mu"] + theta["sigma"] * rng.standard_normal(50)


def g_and_k(rng, theta):
    z = rng.standard_normal(1000)
    skew = 1 + 0.8 * np.tanh(theta["g"] * z / 2)
    return theta["A"] + theta["B"] * skew * z * (1 + z**2) ** theta["k"]


def ma2(rng, theta):
    noise = rng.standard_normal(202)
    return noise[2:] + theta["theta1"] * noise[1:-1] + theta["theta2"] * noise[:-2]


def wrapped_cauchy(rng, theta):
    return (theta["mu"] - np.log(theta["rho"]) * rng.standard_cauchy(100)) % (2 * np.pi)


def zero_inflated(rng, theta):
    return rng.poisson(theta["rate"], 200) * (rng.random(200) >= theta["share"])


def busy_normal(rng, theta):
    """Takes a millisecond of a core."""
    end = time.process_time() + 1e-3
    while time.process_time() < end:
        pass
    return normal(rng, theta)


def mean_and_deviation(sample):
    return np.array([sample.mean(), sample.std()])


def octiles(sample):
    return np.quantile(sample, np.arange(1, 8) / 8)


def autocovariances(sample):
    return np.array([(sample[lag:] * sample[: len(sample) - lag]).mean() for lag in range(3)])


def mean_direction(sample):
    return np.array([np.cos(sample).mean(), np.sin(sample).mean()])


def mean_and_zeros(sample):
    return np.array([sample.mean(), (sample == 0).mean()])


IN_NUMPY = {
    "normal": (normal, mean_and_deviation),
    "g_and_k": (g_and_k, octiles),
    "ma2": (ma2, autocovariances),
    "wrapped_cauchy": (wrapped_cauchy, mean_direction),
    "zero_inflated": (zero_inflated, mean_and_zeros),
}
CONSTRAINTS = {"ma2": lambda theta: abs(theta["theta1"]) < 1 + theta["theta2"]}
