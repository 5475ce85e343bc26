"""Real measurements."""

from importlib import resources

import numpy as np


def port_pirie() -> np.ndarray:
    """The annual maximum sea level in metres at Port Pirie, South Australia, 1923 to 1987.

    From Coles, *An Introduction to Statistical Modeling of Extreme Values* (2001), by way of the R
    package texmex.

    >>> port_pirie().shape
    (65,)
    """
    with resources.files("rankest_jax.models").joinpath("port_pirie.csv").open() as file:
        return np.loadtxt(file, delimiter=",", skiprows=1, usecols=1)
