"""The result files of a comparison."""

import json
from pathlib import Path
from typing import Any

from ssl_mismatch.files import write_text
from ssl_mismatch.messages import listed, require, say
from ssl_mismatch.reporting.tables import latex_table, markdown_table, markdown_text, write_table
from ssl_mismatch.workflows.results import Estimate, Table, find_runs, tabulate

RESULT_FILES = ("results.csv", "means.csv", "results.md", "results.tex", "report.html")
FIRST_COLUMNS = ["config", "method", "seed", "steps", "test_accuracy", "pool_auroc", "seconds_per_step"]
AVERAGED = ("test_accuracy", "validation_accuracy", "pool_auroc", "test_auroc_seen", "parameters", "seconds_per_step")
LEGEND = (
    "Accuracy is in % of the known classes' images, as the mean ± the standard deviation over seeds. The gain is over "
    "the floor (Supervised), paired by seed, with its 95% confidence interval. Runs side by side share the machine, "
    "so their times compare with each other only."
)


def check_output(output: Path) -> None:
    """An earlier comparison's files may be replaced. The user's other files may not."""
    require(output.is_dir() or not output.exists(), f"{output} is a file. Give a folder as --output.")
    present = [name for name in RESULT_FILES if (output / name).exists()]
    ours = "results.csv" in present and (output / "results.csv").read_bytes().startswith(
        ",".join(FIRST_COLUMNS).encode()
    )
    require(ours or not present, f"{output} holds {listed(present)} of something else. Choose another --output.")


def publish(output: Path, failures: dict[str, str]) -> list[dict[str, Any]]:
    """Tabulate every finished run in the folder, and return the rows of results.csv."""
    from ssl_mismatch.workflows.comparison_page import OVERVIEW, comparison_page  # Matplotlib is slow to load

    tables = tabulate(find_runs(output))
    rows = [
        {"config": run.config, **(run.summary or {}), "table": table.title, "variant": run.experiment.variant}
        | {"folder": run.folder.relative_to(output).as_posix()}
        for table in tables
        for run in table.runs
    ]
    _write_rows(output / "results.csv", FIRST_COLUMNS, rows)
    _write_rows(output / "means.csv", [], [_means(table, variant) for table in tables for variant in table.ranked()])

    shown = {table.title: _cells(table) for table in tables}
    shown = {OVERVIEW: _overview(tables)} | shown if len(tables) > 1 else shown
    sections = [f"## {markdown_text(title)}\n\n{markdown_table(cells)}" for title, cells in shown.items()]
    failed = ["## Failed runs\n\n" + markdown_table([["run", "reason"], *map(list, failures.items())])] * bool(failures)
    write_text(output / "results.md", "\n\n".join([*sections, LEGEND, *failed]) + "\n")
    write_text(output / "results.tex", "\n\n".join(latex_table(title, cells) for title, cells in shown.items()) + "\n")
    comparison_page(tables, shown, LEGEND, failures, output).write(output / "report.html")
    say("\n\n".join([*(f"\n{title}\n{markdown_table(cells, escape=False)}" for title, cells in shown.items()), ""]))
    say(f"See {output / 'report.html'}")
    return rows


def _write_rows(path: Path, first: list[str], rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    cells = ([json.dumps(v) if isinstance(v := row.get(key), dict) else v for key in columns] for row in rows)
    write_table(path, columns, cells)


def _means(table: Table, variant: str) -> dict[str, Any]:
    row: dict[str, Any] = {"table": table.title, "variant": variant, "seeds": len(table.rows[variant])}
    for name in AVERAGED:
        estimate = table.estimate(variant, name)
        row |= {name: estimate and estimate.mean, f"{name}_std": estimate and estimate.spread}
    gain = table.gain(variant)
    low, high = (gain.mean - gain.margin, gain.mean + gain.margin) if gain and gain.margin is not None else (None, None)
    return row | {"gain": gain and gain.mean, "gain_low": low, "gain_high": high}


def _cells(table: Table) -> list[list[str]]:
    accuracy = table.accuracy_name.replace("_", " ")
    cells = [["method", "seeds", accuracy, "gain over the floor", "pool AUROC", "parameters", "seconds a step"]]
    for variant in table.ranked():
        parameters, seconds = (table.estimate(variant, name) for name in ("parameters", "seconds_per_step"))
        cells.append(
            [
                variant,
                str(len(table.rows[variant])),
                with_spread(table.accuracy(variant)),
                with_interval(table.gain(variant)),
                with_spread(table.estimate(variant, "pool_auroc"), scale=1, digits=3),
                f"{parameters.mean:,.0f}" if parameters else "",
                f"{seconds.mean:.4f}" if seconds else "",
            ]
        )
    return cells


def _overview(tables: list[Table]) -> list[list[str]]:
    variants = dict.fromkeys(variant for table in tables for variant in table.ranked())
    rows = [[variant, *(with_spread(table.accuracy(variant)) for table in tables)] for variant in variants]
    return [["method", *(table.title for table in tables)], *rows]


def with_spread(estimate: Estimate | None, scale: float = 100, digits: int = 2) -> str:
    values = [value for value in (estimate or ())[:2] if value is not None]
    return " ± ".join(f"{scale * value:.{digits}f}" for value in values)


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    mean, margin = 100 * estimate.mean, estimate.margin
    return f"{mean:+.2f}" if margin is None else f"{mean:+.2f} [{mean - 100 * margin:+.2f}, {mean + 100 * margin:+.2f}]"
