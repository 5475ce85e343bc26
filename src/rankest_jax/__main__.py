"""Fit a GEV to the Port Pirie sea levels from the simulator alone, beside maximum likelihood."""

import time

import jax
lazy from scipy import stats

import rankest_jax as rk
from rankest_jax.results.tables import table


def main() -> None:
    sea_levels = rk.models.port_pirie()
    print(f"Port Pirie: {len(sea_levels)} annual maximum sea levels in metres (Coles, 2001)")
    print("Fitting a generalised extreme value model from its simulator alone ...\n", flush=True)
    start = time.perf_counter()
    result = jax.block_until_ready(
        rk.fit(jax.random.key(0), rk.models.gev(len(sea_levels)), sea_levels)
    )
    seconds = time.perf_counter() - start

    negated_xi, mu, sigma = stats.genextreme.fit(sea_levels)
    columns = {
        "estimate": result.vector,
        "lower": result.low,
        "upper": result.high,
        "max. likelihood": [mu, sigma, -negated_xi],
    }
    print(table(result.layout.labels, columns))
    print(f"\n{result.level:.0%} intervals, in {seconds:.1f} s with compiling.\n{result.message}")


if __name__ == "__main__":
    main()
