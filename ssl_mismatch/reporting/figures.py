"""Matplotlib figures, without pyplot and its global state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

BLUE, ORANGE, GRAY = "#2a6fb0", "#d9772b", "#8a8f98"
MOST_NAMED = 25  # more class names than this cannot be read along an axis

Curve = tuple[Sequence[float], Sequence[float]]


def _axes(height: float = 2.9) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    short = [name if len(name) <= 18 else f"{name[:17]}…" for name in names]
    axis.set_ticks(range(len(names)), short, parse_math=False, **style)  # a $ in a name is not TeX


def curves(series: Mapping[str, Curve]) -> Figure:
    figure, axes = _axes()
    for name, (steps, values) in series.items():
        axes.plot(steps, values, label=name, linewidth=1.4, marker="o" if len(steps) <= 12 else "", markersize=3)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.2)
    figure.legend(loc="outside upper center", ncols=3 if max(map(len, series)) < 13 else 2, frameon=False, fontsize=9)
    return figure


def confusion(counts: NDArray[np.int64], names: Sequence[str]) -> Figure:
    figure, axes = _axes(4.2)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(names) <= MOST_NAMED:
        tilt = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        _name_ticks(axes.xaxis, names, fontsize=8, **tilt)
        _name_ticks(axes.yaxis, names, fontsize=8)
    if len(names) <= 12:
        for row, column in zip(*counts.nonzero(), strict=True):
            color = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8, color=color)
    return figure


def make_up(
    names: Sequence[str],
    counts: Sequence[float],
    intervals: Sequence[Sequence[float]] | None = None,
    truth: Sequence[float] | None = None,
) -> Figure:
    """Bars of pool images by class. The last entry is the unknown ones, and is always shown."""
    shown = [*sorted(np.argsort(counts[:-1], kind="stable")[::-1][:MOST_NAMED].tolist()), len(names) - 1]
    figure, axes = _axes(1.1 + 0.28 * len(shown))
    places = np.arange(len(shown))
    axes.barh(places, np.take(counts, shown), color=[BLUE] * (len(shown) - 1) + [ORANGE], height=0.7)
    if intervals is not None:
        low, high = np.take(intervals, shown, axis=0).T
        axes.hlines(places, low, high, color="black", linewidth=1.2, label="interval")
    if truth is not None:
        axes.plot(np.take(truth, shown), places, "k|", markersize=12, markeredgewidth=2, label="truth", clip_on=False)
    if intervals is not None or truth is not None:
        figure.legend(loc="outside upper right", frameon=False, fontsize=9)
    _name_ticks(axes.yaxis, [names[i] for i in shown], fontsize=9)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    hidden = len(names) - len(shown)
    axes.set_xlabel(f"pool images ({hidden} smaller classes not shown)" if hidden else "pool images")
    axes.set_xlim(left=0)
    return figure


def score_histogram(groups: Mapping[str, NDArray[Any]], threshold: float) -> Figure:
    figure, axes = _axes()
    edges = np.histogram_bin_edges(np.concatenate(list(groups.values())).astype(float), 40).tolist()
    colors = (BLUE, ORANGE) if len(groups) > 1 else (GRAY,)
    for (name, scores), color in zip(groups.items(), colors, strict=True):
        axes.hist(scores, edges, label=name, color=color, alpha=0.7)
    if np.isfinite(threshold):
        axes.axvline(threshold, color="black", linewidth=1, linestyle="--", label="threshold")
    axes.set(xlabel="unknown score", ylabel="pool images")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure
