"""Matplotlib figures, without pyplot and its global state."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

BLUE, ORANGE, GRAY = "#2a6fb0", "#d9772b", "#8a8f98"
MOST_NAMED = 25  # more class names than this cannot be read along an axis
MOST_LINES = 10  # Matplotlib's colors repeat after that

Curve = tuple[Sequence[float], Sequence[float]]


def _axes(height: float = 2.9) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _shortened(names: Iterable[str], most: int) -> list[str]:
    return [name if len(name) <= most else f"{name[: most - 1]}…" for name in names]


def _name_ticks(axis: Any, names: Sequence[str], most: int = 18, **style: Any) -> None:
    axis.set_ticks(range(len(names)), _shortened(names, most), parse_math=False, **style)  # a $ in a name is not TeX


def _legend(figure: Figure, handles: Sequence[Any], names: Iterable[str]) -> None:
    """Above the axes, in a figure that grows to make room for it."""
    names = _shortened(names, 60)
    columns = max(1, min(4, 54 // (max(map(len, names)) + 6)))
    legend = figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + 0.19 * ((len(names) - 1) // columns))


def curves(series: Mapping[str, Curve]) -> Figure:
    figure, axes = _axes()
    for steps, values in series.values():
        axes.plot(steps, values, linewidth=1.4, marker="o" if len(steps) <= 12 else "", markersize=3)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.2)
    _legend(figure, axes.lines, series)
    return figure


def bands(series: Mapping[str, NDArray[Any]], across: str, up: str) -> Figure:
    """Each row of a series is a place, a mean and a spread."""
    figure, axes = _axes()
    for places, means, spreads in (points.T for points in series.values()):
        (line,) = axes.plot(places, means, linewidth=1.4, marker="o", markersize=3)
        axes.fill_between(places, means - spreads, means + spreads, color=line.get_color(), alpha=0.1, linewidth=0)
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.2)
    _legend(figure, axes.lines, series)
    return figure


def differences(rows: Mapping[str, tuple[float, float]], label: str) -> Figure:
    """Each row is a mean and a margin."""
    figure, axes = _axes(0.9 + 0.24 * len(rows))
    means, margins = np.array(list(rows.values())).T
    axes.axvline(0, color=GRAY, linewidth=1)
    axes.hlines(range(len(rows)), means - margins, means + margins, color="black", linewidth=1)
    axes.scatter(means, range(len(rows)), color=[BLUE if mean >= 0 else ORANGE for mean in means], zorder=2)
    _name_ticks(axes.yaxis, list(rows), 40, fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    figure.supxlabel(label, fontsize=10)
    return figure


def by_class(values: Mapping[str, float], label: str, private: Sequence[str] = ()) -> Figure:
    figure, axes = _axes()
    axes.bar(range(len(values)), list(values.values()), color=[ORANGE if name in private else BLUE for name in values])
    axes.set(xlabel="class", ylabel=label)
    if len(values) <= MOST_NAMED:
        _name_ticks(axes.xaxis, list(values), fontsize=8, **_tilt(values))
    if private:
        _legend(figure, [Patch(color=BLUE), Patch(color=ORANGE)], ["shared", "private"])
    return figure


def scatter(points: NDArray[Any], labels: NDArray[np.int64], names: Sequence[str]) -> Figure:
    figure, axes = _axes(3.6)
    x, y = points.T
    groups = {name: labels == label for label, name in enumerate(names)}
    handles = [axes.scatter(x[members], y[members], s=9, linewidths=0) for members in groups.values()]
    named = list(zip(handles, names, strict=True)) if len(names) <= MOST_LINES else []
    if (labels < 0).any():
        named.append(
            (axes.scatter(x[labels < 0], y[labels < 0], s=9, color="black", marker="x", linewidths=0.5), "unknown")
        )
    axes.set_axis_off()
    if named:
        _legend(figure, [handle for handle, _ in named], _shortened((name for _, name in named), 18))
    return figure


def _tilt(names: Iterable[str]) -> dict[str, Any]:
    return {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}


def confusion(counts: NDArray[np.int64], names: Sequence[str]) -> Figure:
    figure, axes = _axes(4.2)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(names) <= MOST_NAMED:
        _name_ticks(axes.xaxis, names, fontsize=8, **_tilt(names))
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


def score_histogram(
    groups: Mapping[str, NDArray[Any]], threshold: float = np.inf, name: str = "unknown score", density: bool = False
) -> Figure:
    figure, axes = _axes()
    edges = np.histogram_bin_edges(np.concatenate(list(groups.values())).astype(float), 40).tolist()
    colors = (BLUE, ORANGE) if len(groups) > 1 else (GRAY,)
    for (group, scores), color in zip(groups.items(), colors, strict=True):
        axes.hist(scores, edges, density=density, label=group, color=color, alpha=0.7)
    if np.isfinite(threshold):
        axes.axvline(threshold, color="black", linewidth=1, linestyle="--", label="threshold")
    axes.set(xlabel=name, ylabel="density" if density else "pool images")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure
