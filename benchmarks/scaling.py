"""The time of a rank against drawing, and as n and m grow; and `vmap` against a loop."""

import _harness as harness
import jax
from _tasks import TASKS

import rankest_jax as rk

KEY = jax.random.key(0)


def rank_of(task, rows, **options):
    model = task.make(rows)
    theta = task.theta(model)
    data = model.simulate(KEY, theta)
    return lambda: rk.rank(KEY, model, data, theta, **options)


def growth(name):
    task, model = TASKS[name], TASKS[name].make(1000)
    draw = jax.jit(
        lambda key, theta: jax.vmap(model.simulate, (0, None))(jax.random.split(key, 400), theta)
    )
    theta, options = task.theta(model), {"reference": rk.references.simulated_score(n_extra=200)}
    calls = {
        "draw": lambda: draw(KEY, theta),
        "rank": rank_of(task, 1000, **options),
        "rows": rank_of(task, 10_000, **options),
        "m": rank_of(task, 1000, m=2000, **options),
    }
    drawing, rank, *larger = harness.race(calls, rounds=3).values()
    ratios = rank / drawing, *(time / rank for time in larger)
    harness.row(f"`{name}`", drawing, rank, *(f"{ratio:.1f}×" for ratio in ratios))


def batch_against_loop(name, verb, count):
    task, keys = TASKS[name], jax.random.split(KEY, count)
    model = task.make()
    theta = task.theta(model)
    batch = jax.vmap(model.simulate, (0, None))(keys, theta)

    def call(key, data):
        return verb(key, model, data, *[theta] * (verb is rk.rank))

    jobs, mapped = list(zip(keys, batch, strict=True)), jax.jit(jax.vmap(call))
    call(*jobs[0])
    compiled = mapped.lower(keys, batch).compile()
    loop = harness.seconds(lambda: [jax.block_until_ready(call(*job)) for job in jobs])
    whole = harness.seconds(lambda: compiled(keys, batch))
    harness.row(f"`{name}`", f"`{verb.__name__}`", loop, whole, f"{whole / loop:.2f}×")


if __name__ == "__main__":
    quick = harness.start(__doc__)
    names = ["normal"] if quick else ["normal", "g_and_k", "ma2"]
    harness.header("Model", "Drawing, ms", "Rank, ms", "Over drawing", "10× the rows", "10× m")
    for name in names:
        growth(name)
    print()
    harness.header("Model", "100 data sets", "Loop, s", "`jit(vmap)`, s", "Ratio")
    for name in names:
        for verb in [rk.rank] if quick else [rk.rank, rk.fit if name == "normal" else rk.estimate]:
            batch_against_loop(name, verb, 100)
