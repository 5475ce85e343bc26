"""The time that importing rankest_jax adds to importing JAX, each in a new process."""

import statistics
import subprocess
import sys

from _harness import header, row, start

CODE = """
import time
begin = time.perf_counter()
import jax
middle = time.perf_counter()
{}
print(middle - begin, time.perf_counter() - middle)
"""


def main():
    repeats = 3 if start(__doc__) else 15
    header("Statement", "JAX, s", "Added, s", "Ratio")
    for statement in ("import rankest_jax", "from rankest_jax import Model, fit"):
        command = [sys.executable, "-c", CODE.format(statement)]
        times = [map(float, subprocess.check_output(command).split()) for _ in range(repeats)]
        before, added = map(statistics.median, zip(*times, strict=True))
        row(f"`{statement}`", before, added, f"{added / before:.2f}×")


if __name__ == "__main__":
    main()
