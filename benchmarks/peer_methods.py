"""sbi, pyABC and estimagic on the NumPy simulators, each with the usual summaries.

sbi and pyABC give rows of estimates, and of the lower and upper ends of central 95% intervals.
Their prior is uniform on the allowed part of the box.
"""

import contextlib
import io
import logging
import tempfile
import warnings

import jax
import numpy as np
from tasks.in_numpy import CONSTRAINTS, IN_NUMPY
lazy import estimagic
lazy import optimagic
lazy import pyabc
lazy import torch
lazy from sbi.inference import NPE
lazy from sbi.utils import BoxUniform

SHARES = [0.5, 0.025, 0.975]
# After ten generations, g-and-k's interval for g still spans most of the box.
GENERATIONS = {"g_and_k": 20}


def is_allowed(name, theta):
    """In NumPy, since a call of JAX would cost the peers time."""
    return name not in CONSTRAINTS or CONSTRAINTS[name](theta)


def abc(name, model, data, runs=None):
    """An adaptive distance and median thresholds, on a population of 500. Also counts the runs.

    Given a number of `runs`, it has a fiftieth as many members if that is fewer, and ends with the
    generation that passes that number.
    """
    (simulate, summarise), rng = IN_NUMPY[name], np.random.default_rng(0)

    class Prior(pyabc.Distribution):
        def rvs(self):
            theta = super().rvs()
            return theta if is_allowed(name, theta) else self.rvs()

        def pdf(self, theta):
            return super().pdf(theta) * is_allowed(name, theta)

    bounds = model.bounds
    run = pyabc.ABCSMC(
        lambda theta: {"summaries": summarise(simulate(rng, theta))},
        Prior(**{k: pyabc.RV("uniform", low, high - low) for k, (low, high) in bounds.items()}),
        pyabc.AdaptivePNormDistance(p=2),
        population_size=min(runs // 50, 500) if runs else 500,
        sampler=pyabc.SingleCoreSampler(),
    )
    logging.getLogger("ABC").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        run.new(f"sqlite:///{folder}/run.db", {"summaries": summarise(data)})
        generations = {"max_nr_populations": GENERATIONS.get(name, 10)}
        history = run.run(**{"max_total_nr_simulations": runs} if runs else generations)
        draws, weights = history.get_distribution()
        rows = np.quantile(draws[list(bounds)], SHARES, 0, weights=weights, method="inverted_cdf")
        return rows, history.total_nr_simulations


def trained_npe(name, model, runs=10_000):
    """Neural posterior estimation on so many runs, as a function of the data."""
    (simulate, summarise), rng, box = IN_NUMPY[name], np.random.default_rng(0), model.box
    torch.manual_seed(0)
    vectors = rng.uniform(box.low, box.high, (3 * runs, box.size))
    vectors = vectors[np.broadcast_to(is_allowed(name, box.layout.unflatten(vectors)), 3 * runs)]
    vectors = vectors[:runs]
    summaries = np.array([summarise(simulate(rng, box.layout.unflatten(v))) for v in vectors])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet():
        trainer = NPE(
            BoxUniform(*torch.Tensor(np.array([box.low, box.high]))), show_progress_bars=False
        )
        trainer.append_simulations(torch.Tensor(vectors), torch.Tensor(summaries))
        # sbi's default batch is 200, which with many runs takes far longer.
        trainer.train(training_batch_size=max(200, runs // 50))
        posterior = trainer.build_posterior()

    def analyse(data):
        with quiet():
            draws = posterior.sample(
                (2000,), torch.Tensor(summarise(data)), show_progress_bars=False
            )
        return np.quantile(draws.numpy(), SHARES, 0)

    return analyse


def simulated_moments(name, model, key, data):
    """The summaries of a fixed data set ten times as long, matched by multistart L-BFGS-B.

    The weights come from a bootstrap of the data, in blocks for a series.
    """
    (simulate, summarise), box = IN_NUMPY[name], model.box
    seed = np.asarray(jax.random.key_data(key))
    rng, block = np.random.default_rng(seed), 20 if model.rows == "series" else 1
    starts = rng.integers(len(data) - block + 1, size=(200, len(data) // block, 1))
    resampled = data[starts + np.arange(block)].reshape(200, -1)
    noise = FixedNoise(rng.standard_normal(10 * len(data) + 2))
    with quiet():
        return estimagic.estimate_msm(
            lambda vector: summarise(simulate(noise, box.layout.unflatten(vector))),
            summarise(data),
            np.cov(np.transpose([summarise(sample) for sample in resampled])),
            (box.low + box.high) / 2,
            {"algorithm": "scipy_lbfgsb", "multistart": optimagic.MultistartOptions(seed=0)},
            bounds=optimagic.Bounds(box.low, box.high),
        )


class FixedNoise:
    """Stands in for a generator, and gives the same long vector however little is asked for."""

    def __init__(self, noise):
        self._noise = noise

    def standard_normal(self, size):
        return self._noise


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield
