import os

import jax
import pytest
from hypothesis import settings

from rankest_jax._backend import blocking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ["MPLBACKEND"] = "Agg"
# The workers inherit this. NumPy's idle threads would keep each other's cores busy.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True, scope="session")
def jax_in_doctests(doctest_namespace):
    doctest_namespace["jax"] = jax


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def accelerator_blocking(monkeypatch):
    """The sizes chosen for a GPU. Compiled code keeps the sizes it was traced with."""
    jax.clear_caches()
    monkeypatch.setattr(blocking, "CPU", blocking.ACCELERATOR)
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def quick_compile(request, monkeypatch):
    """Most tests compile much and run little, so only those marked `optimised` wait for LLVM."""
    is_quick = request.node.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", is_quick)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_quick))


@pytest.fixture(autouse=True, scope="module")
def free_compiled_code():
    """Thousands of compiled kernels in one process would exhaust its memory maps."""
    # A module's fixtures must round as its tests do, whichever test came before them.
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.clear_caches()
