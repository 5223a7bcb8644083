"""report.html of a comparison."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ssl_mismatch.messages import listed
from ssl_mismatch.reporting import figures
from ssl_mismatch.reporting.analyses import late_similarity_ratios, series
from ssl_mismatch.reporting.page import Page, Section
from ssl_mismatch.workflows.results import FLOOR, Run, Table

OVERVIEW = "Accuracy"
MOST_LINES = 8
CURVES = {"Validation accuracy": ["val/accuracy"], "Thresholds": ["threshold", "threshold/fine"]}
POOL_SETTINGS = ("data.case", "data.shared", "data.unknown", "data.pool_per_class")


def comparison_page(
    tables: list[Table], cells: dict[str, list[list[str]]], legend: str, failures: dict[str, str], folder: Path
) -> Page:
    """`cells` holds each table's text by its title, and under OVERVIEW that of several together."""
    answer = [_verdict(table) for table in tables] or ["No run has finished."]
    sections = []
    if failures:
        answer.append(f"{len(failures)} run(s) failed, and are in no table.")
        sections.append(Section("Failed runs", table=[["run", "reason"], *map(list, failures.items())]))
    if len(tables) > 1:
        sections.append(Section("All configs", "Accuracy in %.", dict(_against_mismatch(tables)), cells[OVERVIEW]))
    for number, table in enumerate(tables):
        reports = {_run_name(run): run.folder / "report.html" for run in table.runs}
        links = {name: quote(path.relative_to(folder).as_posix()) for name, path in reports.items() if path.is_file()}
        drawn = dict(_figures(table))
        sections.append(Section(table.title, "" if number else legend, drawn, cells[table.title], links=links))
    return Page(f"A comparison of {sum(len(table.runs) for table in tables)} runs", answer, sections)


def _run_name(run: Run) -> str:
    return f"{run.experiment.variant}, seed {run.experiment.seed}"


def _verdict(table: Table) -> str:
    accuracies = {name: estimate.mean for name in table.ranked() if (estimate := table.accuracy(name))}
    if not accuracies:
        return f"{table.title} has no test or validation images, so no accuracy is known."
    best = max(accuracies, key=accuracies.__getitem__)
    floor = f", against the floor's {accuracies[FLOOR]:.2%}" if FLOOR in accuracies and best != FLOOR else ""
    text = f"On {table.title}, {'the floor' if best == FLOOR else best} is best with {accuracies[best]:.2%}{floor}."
    gains = {name: gain for name in accuracies if (gain := table.gain(name))}
    judged = {name: (gain.mean, gain.margin) for name, gain in gains.items() if gain.margin is not None}
    if not judged:
        return f"{text} One seed cannot tell a gain from chance." if gains else text
    above = [name for name, (mean, margin) in judged.items() if mean > margin]
    below = [name for name, (mean, margin) in judged.items() if mean < -margin]
    clear = [f"Clearly {side} it: {listed(names, 4)}." for side, names in (("above", above), ("below", below)) if names]
    return " ".join([text, *(clear or ["No gain or loss is beyond chance."])])


def _figures(table: Table) -> Iterator[tuple[str, figures.Figure]]:
    gains = {name: gain for name in table.ranked() if (gain := table.gain(name))}
    if gains:
        bars = {name: (100 * gain.mean, 100 * (gain.margin or 0)) for name, gain in gains.items()}
        yield "Gain over the floor", figures.differences(bars, "points of accuracy, with the 95% interval")
    for title, metrics in CURVES.items():
        pairs = product(table.ranked(), metrics)
        lines = [(name, line) for name, metric in pairs if (line := _mean_curve(table.rows[name], metric))]
        if any(len(set(values)) > 1 for _, (_, values) in lines):
            yield title + " of the best methods" * (len(lines) > MOST_LINES), figures.curves(dict(lines[:MOST_LINES]))
    variants = [run.experiment.variant for run in table.runs if run.experiment.method == "CCPL"]
    ccpl = min(variants, key=len, default="")  # the plainest
    ratios = [ratio for run in table.rows.get(ccpl, {}).values() if (ratio := late_similarity_ratios(run.metrics))]
    if ratios:
        means = {name: float(np.mean([ratio[name] for ratio in ratios])) for name in ratios[0]}
        yield f"{ccpl}'s similarity ratio t by class", figures.by_class(means, "t")


def _mean_curve(runs: dict[int, Run], metric: str) -> figures.Curve | None:
    """Over the steps that every seed logged."""
    curves = [dict(zip(*series(run.metrics, metric), strict=True)) for run in runs.values()]
    steps = [step for step in curves[0] if all(step in curve for curve in curves)]
    return (steps, [float(np.mean([curve[step] for curve in curves])) for step in steps]) if steps else None


def _against_mismatch(tables: list[Table]) -> Iterator[tuple[str, figures.Figure]]:
    """One figure for each family of tables that differ in their pools alone."""
    families: dict[str, dict[float, Table]] = {}
    for table in tables:
        share = next((share for run in table.runs if (share := run.figure("pool_unknown_share")) is not None), None)
        if share is not None:
            rest = {key: value for key, value in table.shared.items() if key not in POOL_SETTINGS}
            families.setdefault(repr(rest), {}).setdefault(round(100 * share, 1), table)
    for family in (dict(sorted(family.items())) for family in families.values() if len(family) > 1):
        bands = {}
        for name in list(family.values())[-1].ranked()[:MOST_LINES]:
            points = [(share, estimate) for share, table in family.items() if (estimate := table.accuracy(name))]
            bands[name] = np.array([(share, 100 * e.mean, 100 * (e.spread or 0)) for share, e in points]).reshape(-1, 3)
        title = f"Accuracy against mismatch ({listed([table.title for table in family.values()], 4)})"
        yield title, figures.bands(bands, "unknown images in the pool, %", "accuracy, %")
