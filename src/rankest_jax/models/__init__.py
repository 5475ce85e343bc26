"""Ready simulators, and one real data set."""

from rankest_jax.models._data import port_pirie
from rankest_jax.models._distributions import exponential, gev, normal

__all__ = ["exponential", "gev", "normal", "port_pirie"]
