"""Figures, drawn with matplotlib (the `plot` extra). Each takes `ax=` and returns its axes."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
lazy from matplotlib import pyplot
lazy from scipy import stats

from rankest_jax._backend.inputs import as_sample
from rankest_jax._backend.namespace import on_host, rows_of
from rankest_jax._backend.types import ArrayLike, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._rank import rank, sample, smoothed_rank
from rankest_jax.ranks import highest_accepted
from rankest_jax.results.coverage import Coverage
from rankest_jax.results.diagnosis import Diagnosis
from rankest_jax.results.estimate import Estimate
from rankest_jax.results.prediction import Prediction
from rankest_jax.results.region import Region
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.output import Output
from rankest_jax.simulation.parts import Part, matched
from rankest_jax.simulation.space import Space

__all__ = ["corner", "coverage", "diagnosis", "prediction", "ranks", "region", "simulations"]

_SIMULATED, _OBSERVED, _PATH = "C0", "black", "C3"
_POINTS, _MOST_BINS, _BAND = 200, 20, 0.99


def ranks(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    name: str,
    values: ArrayLike = None,
    *,
    ax: Any = None,
    **options: Any,
) -> Any:
    """rank/m and the smoothed rank along the parameter `name`, with the others as in `theta`.

    Args:
        values: Those of the parameter. By default 200 span its bounds.
        options: Those of `smoothed_rank`, such as `m` and `reference`.
    """
    model = _checks.check_model(model, theta)
    box, vector = model.box, _checks.check_theta(model, theta)
    j = _place(name, box.coding.labels)
    if values is None:
        if name in box.unbounded_labels:
            raise ValueError(f"The bounds of {name!r} are infinite, so give its values.")
        with on_host():
            space = Space.of(box)
            values = space.vector(np.linspace(*space.near(None), _POINTS))
            values = np.unique(box.coding.rounded(values)[:, j])
    values, tau = np.asarray(values), options.pop("tau", None)
    m = _checks.check_m(options.get("m"), model)

    def at(moved: np.ndarray) -> list[Any]:
        with on_host():
            if not model.allows(moved):
                return [np.nan, np.nan]
        inputs = key, model, data, box.coding.relaxed(moved)
        return [rank(*inputs, **options) / m, smoothed_rank(*inputs, tau=tau, **options)]

    curves = list(map(at, np.where(np.arange(box.size) == j, values[:, None], vector)))
    ax, (plain, smoothed) = _axes(ax), np.transpose(curves)
    ax.step(values, plain, where="mid", label="rank / m")
    ax.plot(values, smoothed, label="smoothed rank")
    ax.set(xlabel=name, ylabel="relative rank", ylim=(0, 1.5))
    ax.legend()
    return ax


def region(
    region: Region,
    *,
    estimate: Estimate | None = None,
    path: bool = False,
    levels: Sequence[float] | None = None,
    ax: Any = None,
) -> Any:
    """A region of two parameters as labelled contours, or one of a single one as its p-values.

    Args:
        estimate: A result of `estimate` or `fit`, to mark.
        path: Whether to draw the optimiser's path to it.
        levels: The default is 50%, 80% and the region's own.
    """
    if len(region.labels) > 2:
        raise ValueError(f"The region has {len(region.labels)} parameters. Use plot.corner.")
    if path and estimate is None:
        raise ValueError("A path belongs to an estimate. Give estimate= too.")
    return _panel(_axes(ax), region, region.labels, estimate, path, levels)


def corner(
    *regions: Region,
    estimate: Estimate | None = None,
    levels: Sequence[float] | None = None,
    ax: Any = None,
) -> Any:
    """The shadow of a joint region on each pair of parameters, and on each one alone.

    Args:
        regions: One region of all parameters, or several from `region(project=pair)`.
        ax: A square array of axes, with a row for each parameter.
        estimate, levels: As in `plot.region`.
    """
    labels = tuple(dict.fromkeys(label for one in regions for label in one.labels))
    size = len(labels)
    if not size:
        raise ValueError("corner needs at least one region.")
    if ax is None:
        ax = _figure(size, size, figsize=(2.6 * size, 2.4 * size), sharex="col", squeeze=False)
    for row, column in itertools.product(range(size), repeat=2):
        names, panel = tuple(dict.fromkeys([labels[column], labels[row]])), ax[row][column]
        source = next((one for one in regions if set(names) <= set(one.labels)), None)
        if column > row or source is None:
            panel.set_axis_off()
            continue
        _panel(panel, source, names, estimate, False, levels)
        if row < size - 1:
            panel.set_xlabel("")
    return ax


def simulations(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    *,
    count: int = 30,
    part: Any = None,
    column: int = 0,
    missing: str = "refuse",
    ax: Any = None,
) -> Any:
    """One `column` of the data among `count` simulations at θ.

    Rows that are i.i.d. or ragged show as distribution functions, and others in their order.

    Args:
        part: Of an output that has several: its key or place, or a tuple of those if it is nested.
            The default is the first.
        missing: As in `rank`.
    """
    model = _checks.check_model(model, theta)
    output, place = model.output, _part_place(model.output, part)
    model, _ = _checks.check_data(model, data, missing)
    own = output.parts[place]
    if not 0 <= column < own.grid[1]:
        raise ValueError(f"column must be from 0 to {own.grid[1] - 1}; got {column}.")
    observed = own.observed(matched(output.form, data, "data")[place], missing == "drop")
    observed = np.reshape(np.asarray(observed), (-1, own.grid[1]))[:, column]
    runs = output.tree.flatten_up_to(sample(key, model, theta, m=count + 1).alternatives)[place]
    runs = [
        np.reshape(as_sample(np.asarray(rows_of(runs, i)), "A run"), (-1, own.grid[1]))[:, column]
        for i in range(count)
    ]
    is_iid = own.is_ragged or _rows_kind(model, theta, own) == "iid"
    ax, gaps = _axes(ax), 0 if own.is_ragged else 0 * observed

    def draw(rows: np.ndarray, **style: Any) -> Any:
        if not is_iid:
            return ax.plot(rows + gaps, marker="." if len(rows) < 30 else "", **style)[0]
        rows = np.sort(rows[~np.isnan(rows + gaps)])
        counts = np.arange(1, len(rows) + 1)
        return ax.step(
            rows, counts if own.is_ragged else counts / len(rows), where="post", **style
        )[0]

    lines = [draw(run, color=_SIMULATED, alpha=0.25, linewidth=0.8) for run in runs]
    line = draw(observed, color=_OBSERVED, linewidth=1)
    height = "rows" if own.is_ragged else "share of rows"
    ax.set(xlabel="value" if is_iid else "row", ylabel=height if is_iid else "value")
    ax.legend([line, lines[0]], ["data", "simulations"])
    return ax


def _part_place(output: Output, part: Any) -> int:
    paths = [own.path for own in output.parts]
    steps = part if isinstance(part, tuple) else (part,)
    for path in "".join(f"[{step!r}]" for step in steps), "".join(f".{step}" for step in steps):
        if path in paths:
            return paths.index(path)
    if part is not None:
        raise ValueError(f"The output has no part {part!r}. Its parts are {paths}.")
    return 0


def _rows_kind(model: Model, theta: Theta, part: Part) -> str:
    table = [own.rows for own in model.output.tables].index(part.grid[0])
    with on_host():
        return model.stated_rows or model.rows_at(_checks.check_theta(model, theta)[None], table)


def coverage(study: Coverage, *, ax: Any = None) -> Any:
    """The histogram of a study's ranks. If they are uniform, 99% of bars end within the band."""
    found = np.asarray(study.ranks)[np.asarray(study.ranks) > 0]
    edges = np.linspace(0, study.m, min(_MOST_BINS, study.m) + 1).round()
    low, high = stats.binom.interval(_BAND, len(found), np.diff(edges) / study.m)
    ax = _axes(ax)
    ax.hist(found, edges + 0.5, color=_SIMULATED, edgecolor="white")
    ax.stairs(high, edges + 0.5, baseline=low, fill=True, color="grey", alpha=0.4, label="99% band")
    ax.set(xlabel="rank at the true θ", ylabel="repeats", ylim=(0, 1.15 * ax.get_ylim()[1]))
    ax.legend(loc="upper right")
    return ax


def prediction(prediction: Prediction, x: ArrayLike = None, *, ax: Any = None) -> Any:
    """The median and the band of a predicted curve, against `x` or the number of each entry."""
    ends = prediction.low, prediction.median, prediction.high
    if not all(isinstance(end, jax.Array | np.ndarray) and end.ndim <= 1 for end in ends):
        raise ValueError(
            "A band needs a quantity that is one vector. Predict each curve by itself."
        )
    low, median, high = np.atleast_1d(*ends)
    x = np.arange(len(median)) if x is None else np.atleast_1d(x)
    if x.shape != median.shape:
        raise ValueError(f"x has shape {x.shape}, but the prediction has {median.shape}.")
    ax, order, label = _axes(ax), np.argsort(x), f"{100 * prediction.level:.4g}% prediction"
    if len(x) == 1:
        ax.vlines(x, low, high, color=_SIMULATED, linewidth=8, alpha=0.3, label=label)
    else:
        ax.fill_between(x[order], low[order], high[order], color=_SIMULATED, alpha=0.3, label=label)
    ax.plot(x[order], median[order], marker="o" * (len(x) == 1), color=_SIMULATED, label="median")
    ax.legend()
    return ax


def diagnosis(diagnosis: Diagnosis, name: str | None = None, *, ax: Any = None) -> Any:
    """The data among the simulations by the worst check, or by the one with that `name`."""
    if not diagnosis.names or (name is not None and name not in diagnosis.names):
        raise ValueError(f"{name!r} is not among the checks {list(diagnosis.names)}.")
    place = 0 if name is None else diagnosis.names.index(name)
    ax, (own, *others) = _axes(ax), np.asarray(diagnosis.statistics[place])
    ax.hist(
        np.array(others)[np.isfinite(others)], _MOST_BINS, color=_SIMULATED, label="simulations"
    )
    ax.axvline(own, color=_OBSERVED, label="data")
    title = f"{diagnosis.names[place]}, p = {float(diagnosis.pvalues[place]):.2g}"
    ax.set(title=title, xlabel="how far a data set stands out", ylabel="simulations")
    ax.legend()
    return ax


def _panel(
    ax: Any, region: Region, names: Sequence[str], estimate: Any, path: bool, levels: Any
) -> Any:
    """The region's shadow on one or two of its parameters."""
    places = [region.labels.index(name) for name in names]
    least = np.moveaxis(np.asarray(region.ranks), places, range(len(names)))
    least = np.min(least, tuple(range(len(names), least.ndim)))
    axes, m = [np.asarray(region.grid[name]) for name in names], region.m
    if levels is None:
        levels = [*(level for level in (0.5, 0.8) if level < region.level), region.level]
    highest = sorted({highest_accepted(level, m) for level in levels})
    ax.set_xlabel(names[0])
    if len(names) == 1:
        ax.plot(axes[0], (m - least + 1) / m, color=_SIMULATED)
        ax.axhline(1 - highest[-1] / m, color="grey", linestyle=":")
        ax.set(ylabel="p-value", ylim=(0, 1.05))
    else:
        texts = {q + 0.5: f"{100 * q / m:.4g}%" for q in highest}
        ax.contourf(
            *axes, -least.T, [-edge for edge in reversed(texts)] + [0], cmap="Blues", alpha=0.6
        )
        lines = ax.contour(*axes, least.T, list(texts), colors="0.25", linewidths=0.6)
        ax.clabel(lines, fmt=texts, fontsize="small")
        ax.set_ylabel(names[1])
    if estimate is not None:
        _mark(ax, estimate, names, path)
    return ax


def _mark(ax: Any, estimate: Estimate, names: Sequence[str], path: bool) -> None:
    layout, trace = estimate.layout, jax.device_get(estimate.trace)
    places = [_place(name, layout.labels) for name in names]
    point = np.asarray(estimate.vector)[places]
    if len(names) == 1:
        ax.axvline(point[0], color=_OBSERVED, linewidth=0.8)
        return
    ax.plot(
        *point,
        "*",
        color="gold",
        markeredgecolor=_OBSERVED,
        markersize=11,
        zorder=4,
        label="estimate",
    )
    if path:
        points = np.asarray(jax.vmap(layout.flatten)(trace.theta))[: trace.steps + 1, places]
        ax.plot(*points.T, ".-", color=_PATH, linewidth=0.8, markersize=3, label="path")
        ax.legend()


def _place(name: str, labels: tuple[str, ...]) -> int:
    if name not in labels:
        raise ValueError(f"{name!r} is not among the parameters {list(labels)}.")
    return labels.index(name)


def _axes(ax: Any) -> Any:
    return _figure(figsize=(5, 3.6)) if ax is None else ax


def _figure(*shape: int, **options: Any) -> Any:
    return pyplot.subplots(*shape, layout="constrained", **options)[1]
