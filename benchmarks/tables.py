"""Rewrite the docs' tables from results/. A table lies between <!-- table: NAME --> and <!-- end -->.

python benchmarks/tables.py
"""

import re
import statistics
from pathlib import Path

import records

ROOT = Path(__file__).parent.parent
CCPL_PAPER_MNIST = {
    "Supervised": ["87.92"] * 4,
    "FixMatch": ["97.02", "96.15", "95.25", "92.34"],
    "CCPL": ["98.13", "97.11", "96.04", "94.25"],
}
# 100 minus the paper's error on all of CIFAR-100 with WRN-28-2: with 2,500 labels, and with 400.
CHMATCH_PAPER = {
    "FixMatch": ["65.47", "43.66"],
    "FlexMatch": ["67.49", "50.77"],
    "CHMatch": ["68.68", "54.77"],
    "CHMatch, growing K alone": ["", "51.17"],
    "CHMatch, no graph matching": ["", "52.86"],
    "CHMatch, fixed threshold": ["", "49.86"],
    "CHMatch, fixed K": ["", "50.44"],
}


def by_row(name):
    rows = {}
    for run in records.read(name):
        rows.setdefault(run["row"], []).append(run)
    return rows


def spread(runs, column, scale=100, digits=2):
    """The mean over seeds, with their standard deviation."""
    values = [scale * float(run[column]) for run in runs if run.get(column)]
    if not values:
        return ""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def mean(runs, column):
    return statistics.mean(float(run[column]) for run in runs)


def mnist():
    runs = by_row("mnist")
    yield ["", *(f"Case {case}" for case in "1234")]
    for method, paper in CCPL_PAPER_MNIST.items():
        yield [
            method,
            *(spread(runs.get(f"{method}, Case {c}", runs.get(method, [])), "test_accuracy") for c in "1234"),
        ]
        yield ["*in the paper*", *(f"*{figure}*" for figure in paper)]


def mnist_case1():
    runs = {row.removesuffix(", Case 1"): runs for row, runs in (by_row("mnist") | by_row("mnist_case1")).items()}
    yield ["", "seeds", "accuracy", "pool AUROC", "test AUROC", "open-set accuracy"]
    for row, seeds in runs.items():
        if "Case" not in row:
            aurocs = (spread(seeds, column, 1) for column in ("pool_auroc", "test_auroc_seen"))
            yield [
                row,
                len(seeds),
                spread(seeds, "test_accuracy"),
                *aurocs,
                spread(seeds, "test_open_set_accuracy", 100, 1),
            ]


def precision():
    yield ["", "float32", "bf16"]
    for row, runs in by_row("mnist_float32").items():
        yield [row, spread(runs, "test_accuracy"), spread(by_row("mnist")[row], "test_accuracy")]


def weights_and_ratios(runs, case, stage):
    """Mean w of shared and unknown images, their AUROC, and mean t_k of private and shared classes."""
    w = [1 - mean(runs, f"{stage}pool_score_{kind}") for kind in ("shared", "unknown")]
    t = [mean(runs, column) for column in runs[0] if column.startswith("similarity_ratio/")]
    t = [statistics.mean(t[: case + 1]), statistics.mean(t[case + 1 :])]
    return [f"{w[0]:.2f} / {w[1]:.2f}", spread(runs, f"{stage}pool_auroc", 1), f"{t[0]:.3f} / {t[1]:.3f}"]


DIAGNOSTICS = ["w, shared / unknown", "AUROC of w", "t, private / shared"]


def ccpl_weights():
    yield ["", *DIAGNOSTICS]
    for case in range(1, 5):
        yield [f"MNIST Case {case}", *weights_and_ratios(by_row("mnist")[f"CCPL, Case {case}"], case, "")]
    yield ["CIFAR-10 Case 4, 3,000 steps", *weights_and_ratios(by_row("cifar10_case4_short")["CCPL"], 4, "")]


def ccpl_readings():
    yield ["case", "reading", "seeds", "validation accuracy", *DIAGNOSTICS]
    for name, case, prefix in (("ccpl_case1", 1, ""), ("ccpl_case4", 4, ""), ("ccpl_no_warmup", 4, "no warm-up: ")):
        for row, runs in by_row(name).items():
            cells = [len(runs), spread(runs, "val/accuracy", 100, 1)]
            if row == "Supervised":
                yield [case, "*the floor*", *cells, "", spread(runs, "val/pool_auroc", 1), ""]
            else:
                yield [case, prefix + row, *cells, *weights_and_ratios(runs, case, "val/")]


def cifar10():
    yield ["", "accuracy at 3,000 steps", "pool AUROC", "at 15,000 steps", "in the paper"]
    short, full = by_row("cifar10_case4_short"), by_row("cifar10_case4")
    for row, paper in {"Supervised": "69.83", "FixMatch": "80.77", "CCPL": "85.82"}.items():
        accuracies = [spread(runs.get(row, []), "test_accuracy") or "not run" for runs in (short, full)]
        yield [row, accuracies[0], spread(short.get(row, []), "pool_auroc", 1), accuracies[1], paper]


def cifar100():
    yield ["", "accuracy", "*paper, 25 labels a class*", "*paper, 4 labels a class*"]
    for row, runs in by_row("cifar100_subset").items():
        yield [row, spread(runs, "test_accuracy"), *CHMATCH_PAPER.get(row, ["", ""])]


def plain(name, columns):
    """`columns` maps a title to a format over the file's columns."""

    def table():
        yield list(columns)
        for row in records.read(name):
            numbers = {key: float(v) if re.fullmatch(r"[\d.e+-]+", v) else v for key, v in row.items()}
            yield [cell.format(**numbers) for cell in columns.values()]

    return table


TABLES = {
    table.__name__: table for table in (mnist, mnist_case1, precision, ccpl_weights, ccpl_readings, cifar10, cifar100)
}
TABLES |= {
    "speed": plain("speed", {"": "{row}", "seconds a step": "{seconds_per_step:.2f}", "speed-up": "{speed_up:.1f}x"}),
    "faults": plain(
        "faults",
        {"": "{row}", "SIGKILL": "{SIGKILL:.0f}", "SIGTERM": "{SIGTERM:.0f}", "Ctrl-C": "{SIGINT:.0f}"}
        | {"within a write": "{mid_write:.0f}", "runs lost": "{lost:.0f}", "runs that differ": "{differs:.0f}"},
    ),
    "own_images": plain(
        "own_images",
        {"": "{data}", "accuracy": "{accuracy:.2%}", "linear probe": "{probe_accuracy:.2%}"}
        | {"pool AUROC": "{pool_auroc:.3f}", "the probe's": "{probe_pool_auroc:.3f}"}
        | {"known kept": "{known_kept:.1%}", "unknown flagged": "{unknown_flagged:.1%}"},
    ),
    "own_images_time": plain(
        "own_images_time",
        {"": "{data}", "images": "{images:,.0f}", "bare decoding and forward passes": "{bare_seconds:.0f} s"}
        | {"first `fit`": "{first_seconds:.0f} s", "second `fit`": "{second_seconds:.0f} s"},
    ),
    "counts": plain(
        "counts",
        {"": "{data}", "pool": "{pool}", "labels a class": "{labels:.0f}", "worst error": "{worst_error:.1%}"}
        | {"trials within 5%": "{within_5_percent:.0%}"}
        | {"coverage: shared, absent, unknown": "{coverage_shared:.0%}, {coverage_absent:.0%}, {coverage_unknown:.0%}"}
        | {"width": "{width:.0%}", "undecided": "{undecided:.0%}", "wrong verdicts": "{wrong_verdicts:.1%}"},
    ),
    "scale": plain(
        "scale", {"": "{job}", "pool": "{pool:,.0f}", "time": "{seconds:.0f} s", "peak memory": "{peak_mb:,.0f} MB"}
    ),
}


def markdown(match):
    header, *rows = TABLES[match[1]]()
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"<!-- table: {match[1]} -->", *lines, "<!-- end -->"])


def filled(page):
    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", markdown, page.read_text(), flags=re.DOTALL)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
