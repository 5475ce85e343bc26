import subprocess
import sys


def test_no_slow_library_is_loaded_until_it_is_needed_and_no_setting_changes():
    code = """if True:
        import sys, jax
        before = dict(jax.config.values)
        from rankest_jax import *
        assert before.items() <= jax.config.values.items()
        print(*{"chex", "matplotlib", "optax", "pandas", "scipy.stats"} & sys.modules.keys(), fit)
    """
    assert subprocess.check_output([sys.executable, "-c", code]).startswith(b"<function fit")
