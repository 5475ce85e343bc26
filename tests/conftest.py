import jax
import pytest
from hypothesis import settings

from rankest_jax import _blocking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def accelerator_blocking(monkeypatch):
    """The sizes chosen for a GPU. Compiled code keeps the sizes it was traced with."""
    jax.clear_caches()
    monkeypatch.setattr(_blocking, "for_device", lambda: _blocking.ACCELERATOR)
    yield
    jax.clear_caches()


@pytest.fixture
def quick_compile():
    """Halves the time of tests that mostly compile. Tests of numerical accuracy do without it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True, scope="module")
def free_compiled_code():
    """Thousands of compiled kernels in one process would exhaust its memory maps."""
    yield
    jax.clear_caches()
