"""A model with its true θ and its yardstick."""

from typing import NamedTuple

import jax
import numpy as np

from tasks.likelihood import profile_likelihood


class Task(NamedTuple):
    make: object
    truth: list
    """Each entry of θ, in the order of the bounds."""
    log_likelihood: object = None
    profile: object = profile_likelihood
    """Another function with its arguments, where the likelihood is not smooth or not known."""
    real: object = None
    """A real data set."""
    gaps: object = None
    """Which cells are missing."""

    def yardstick(self, model, data, with_ends=True):
        """The rows of `profile_likelihood`, which are NaN where there is none."""
        if not self.log_likelihood and self.profile is profile_likelihood:
            return np.full((3, len(self.truth)), np.nan)
        data = jax.tree.map(lambda part: np.float64(part) if part.ndim else part, data)
        return self.profile(self.log_likelihood, data, np.float64(self.truth), model.box, with_ends)

    def theta(self, model):
        return model.box.layout.unflatten(np.float32(self.truth))

    def with_gaps(self, data):
        return data if self.gaps is None else np.where(self.gaps, np.nan, data)
