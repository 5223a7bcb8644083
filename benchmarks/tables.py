"""Rewrite the docs' tables from results/. A table lies between <!-- table: NAME --> and <!-- end -->.

python benchmarks/tables.py
"""

import re
import statistics
from collections import defaultdict
from itertools import product
from pathlib import Path

import records

from ssl_mismatch.workflows.results import Estimate

ROOT = Path(__file__).parent.parent
PAPER = {row["method"]: row for row in records.read("ccpl_paper")}  # its Tables II, IV and VIII
APART = "CCPL (batch_norm=true)"  # as the MNIST presets have it
ALIGNED = "distribution_alignment=true"
# The name, and 100 minus the paper's error on all of CIFAR-100 with WRN-28-2: with 2,500 labels, and with 400.
CHMATCH_PAPER = {
    "Supervised": ["Supervised", "", ""],
    "FixMatch": ["FixMatch", "65.47", "43.66"],
    "FlexMatch": ["FlexMatch", "67.49", "50.77"],
    f"CHMatch ({ALIGNED})": ["CHMatch", "68.68", "54.77"],
    f"CHMatch (coarse_head=false, graph_matching=false, {ALIGNED})": ["CHMatch, growing K alone", "", "51.17"],
    f"CHMatch (graph_matching=false, {ALIGNED})": ["CHMatch, no graph matching", "", "52.86"],
    f"CHMatch (fixed_threshold=0.95, {ALIGNED})": ["CHMatch, fixed threshold", "", "49.86"],
    f"CHMatch (growth=constant, {ALIGNED})": ["CHMatch, fixed K", "", "50.44"],
}


def grouped(name, seeds=range(1000)):
    """The runs by table and variant."""
    groups = defaultdict(list)
    for run in records.read(name):
        if int(run["seed"]) in seeds:
            groups[run["table"], run["variant"]].append(run)
    return groups


def spread(runs, column, scale=100, digits=2):
    """The mean over seeds, with their standard deviation."""
    values = [scale * float(run[column]) for run in runs if run.get(column)]
    if not values:
        return ""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def mean(runs, column):
    return statistics.mean(float(run[column]) for run in runs)


def gain(groups, table, variant, floor_table=None):
    """Over the floor, paired by seed, with half of the 95% interval."""
    floor, own = (
        {run["seed"]: 100 * float(run["test_accuracy"]) for run in groups[key]}
        for key in ((floor_table or table, "Supervised"), (table, variant))
    )
    gains = [own[seed] - floor[seed] for seed in own if seed in floor]
    estimate = Estimate.of(gains)
    if estimate is None:
        return ""
    return f"{estimate.mean:+.2f}" + ("" if estimate.margin is None else f" ± {estimate.margin:.2f}")


def mnist():
    groups, cases = grouped("mnist"), [f"mnist_case{case}" for case in "1234"]
    yield ["", *(f"Case {case}" for case in "1234"), "pool AUROC, Case 4"]
    for method in ("Supervised", "FixMatch", APART, "PoolMatch"):
        accuracies = (spread(groups[case, method], "test_accuracy") for case in cases)
        yield [method.split()[0], *accuracies, spread(groups[cases[-1], method], "pool_auroc", 1, 3)]
    yield ["*CCPL in its paper*", *(f"*{PAPER['CCPL'][case]}*" for case in cases), ""]


def mnist_all():
    groups, cases = grouped("mnist", range(3)), ("mnist_case1", "mnist_case4")
    yield ["", "Case 1", "*paper*", "Case 4", "*paper*", "gain, Case 4", "pool AUROC, Case 1 / 4"]
    methods = [method for table, method in groups if table == cases[1]]
    for method in sorted(methods, key=lambda method: -mean(groups[cases[1], method], "test_accuracy")):
        runs, published = [groups[case, method] for case in cases], PAPER.get(method.split()[0], {})
        accuracies = [
            (spread(own, "test_accuracy"), published.get(case, "") if own else "")
            for own, case in zip(runs, cases, strict=True)
        ]
        aurocs = " / ".join(f"{mean(own, 'pool_auroc'):.2f}" for own in runs if own)
        paired = gain(groups, cases[1], method) if method != "Supervised" else "*the floor*"
        yield [method, *accuracies[0], *accuracies[1], paired, aurocs]


def digits():
    runs = sorted(records.read("digits"), key=lambda run: float(run["test_accuracy"]))
    yield ["methods", "the lowest", "the floor", "the highest"]
    floor = next(run for run in runs if run["variant"] == "Supervised")
    yield [len(runs), *(f"{spread([run], 'test_accuracy')} ({run['variant']})" for run in (runs[0], floor, runs[-1]))]


def precision():
    yield ["", "float32", "bf16"]
    runs = (grouped(name)["mnist_case1", "FixMatch"] for name in ("mnist_float32", "mnist"))
    yield ["FixMatch, Case 1", *(spread(seeds, "test_accuracy") for seeds in runs)]


def poolmatch_mnist():
    groups = grouped("mnist")
    yield ["", "accuracy", "half the paper's CCPL error", "gain over the floor", "pool AUROC", "test AUROC"]
    for case in "1234":
        runs, goal = groups[table := f"mnist_case{case}", "PoolMatch"], 50 + float(PAPER["CCPL"][table]) / 2
        aurocs = (spread(runs, column, 1, 3) for column in ("pool_auroc", "test_auroc_seen"))
        yield [
            f"Case {case}",
            spread(runs, "test_accuracy"),
            f"{goal + 1e-6:.2f}",
            gain(groups, table, "PoolMatch"),
            *aurocs,
        ]


def poolmatch_ablation():
    groups, cases = grouped("poolmatch_ablation"), ("mnist_case1", "mnist_case4")
    yield ["", "seeds", "Case 1", "pool AUROC", "Case 4", "pool AUROC"]
    for variant in sorted({variant for _, variant in groups}):
        runs = [groups[case, variant] for case in cases]
        cells = [(spread(own, "validation_accuracy"), spread(own, "pool_auroc", 1, 3)) for own in runs]
        yield [variant, min(map(len, runs)), *cells[0], *cells[1]]


def poolmatch_frozen():
    groups, cases = grouped("frozen"), ("cifar10_case1", "cifar10_case4")
    yield ["", "Case 1", "gain", "Case 4", "gain"]
    for variant in sorted({variant for _, variant in groups}, key=lambda variant: (variant != "Supervised", variant)):
        gains = [gain(groups, case, variant) if variant != "Supervised" else "" for case in cases]
        accuracies = [spread(groups[case, variant], "test_accuracy") for case in cases]
        yield [variant, accuracies[0], gains[0], accuracies[1], gains[1]]


def poolmatch_pools():
    columns = list(product(("scratch", "frozen"), ("even", "uneven")))
    groups = {route: grouped(f"pools_{route}") for route, _ in columns}
    yield ["", *(f"{route}, {labels} labels" for route, labels in columns)]
    floors = [groups[route][f"{route}_all_unknown_{labels}", "Supervised"] for route, labels in columns]
    yield ["*the floor's accuracy*", *(spread(runs, "test_accuracy", digits=1) for runs in floors)]
    for pool in ("all_unknown", "pure_noise", "one_shared", "long_tailed", "all_shared"):
        floor = pool if pool == "pure_noise" else "all_unknown"  # the other pools have the same labeled images
        gains = (
            gain(groups[route], f"{route}_{pool}_{labels}", "PoolMatch", f"{route}_{floor}_{labels}")
            for route, labels in columns
        )
        yield [pool.replace("_", " "), *(text or "not run" for text in gains)]


def weights_and_ratios(runs, case, stage):
    """Mean w of shared and unknown images, their AUROC, and mean t_k of private and shared classes."""
    w = [1 - mean(runs, f"{stage}pool_score_{kind}") for kind in ("shared", "unknown")]
    t = [mean(runs, column) for column, value in runs[0].items() if column.startswith("similarity_ratio/") and value]
    t = [statistics.mean(t[: case + 1]), statistics.mean(t[case + 1 :])]
    return [f"{w[0]:.2f} / {w[1]:.2f}", spread(runs, f"{stage}pool_auroc", 1), f"{t[0]:.3f} / {t[1]:.3f}"]


DIAGNOSTICS = ["w, shared / unknown", "AUROC of w", "t, private / shared"]


def ccpl_weights():
    yield ["", *DIAGNOSTICS]
    for case in range(1, 5):
        yield [f"MNIST Case {case}", *weights_and_ratios(grouped("mnist")[f"mnist_case{case}", APART], case, "")]
    for run in (run for run in records.read("cifar10_case4") if run["variant"] == APART):
        yield [f"CIFAR-10 Case 4, {int(run['steps']):,} steps", *weights_and_ratios([run], 4, "")]


def ccpl_readings():
    yield ["case", "reading", "seeds", "validation accuracy", *DIAGNOSTICS]
    for (table, variant), runs in sorted(grouped("ccpl_readings").items()):
        case, cells = int(table[-1]), [len(runs), spread(runs, "validation_accuracy", 100, 1)]
        if variant == "Supervised":
            yield [case, "*the floor*", *cells, "", spread(runs, "val/pool_auroc", 1), ""]
        else:
            yield [case, variant[6:-1], *cells, *weights_and_ratios(runs, case, "val/")]


def cifar10():
    yield ["", "3,000 steps", "pool AUROC", "15,000 steps", "pool AUROC", "*paper*"]
    for method in ("Supervised", "FixMatch", APART, "CCPL", "PoolMatch"):
        cells, runs = [], [run for run in records.read("cifar10_case4") if run["variant"] == method]
        for steps in ("3000", "15000"):
            own = [run for run in runs if run["steps"] == steps]
            cells += [spread(own, "test_accuracy") or "not run", spread(own, "pool_auroc", 1)]
        yield [method, *cells, PAPER.get(method.split()[0], {}).get("cifar10_case4", "")]


def cifar10_small_cnn():
    yield ["", "validation accuracy", "pool AUROC", "right pseudo-labels", "t, private / shared"]
    for (_, variant), runs in grouped("cifar10_small_cnn").items():
        ratios = weights_and_ratios(runs, 4, "")[-1] if variant.startswith("CCPL") else ""
        right = spread(runs, "pool/pseudo_label_accuracy", digits=0)
        yield [variant, spread(runs, "validation_accuracy", digits=1), spread(runs, "pool_auroc", 1), right, ratios]


def cifar100():
    yield ["", "accuracy", "*paper, 25 labels a class*", "*paper, 4 labels a class*"]
    for variant, (name, *paper) in CHMATCH_PAPER.items():
        yield [name, spread(grouped("cifar100_subset")["cifar100_2500", variant], "test_accuracy"), *paper]


def speed_peer():
    yield ["", "pool images", "semilearn", "ours", "in float32", "semilearn with our allocator setting"]
    for row in records.read("speed_peer"):
        peer, ours = float(row["peer"]), [float(row[name]) for name in ("default", "float32") if row[name]]
        cells = [f"{seconds:.2f} s, **{peer / seconds:.1f}x**" for seconds in ours]
        if row["peer_with_allocator"]:
            helped = float(row["peer_with_allocator"])
            cells.append(f"{helped:.2f} s; ours is {helped / ours[0]:.1f}x, or {helped / ours[1]:.1f}x in float32")
        yield [row["method"], row["pool"], f"{peer:.2f} s", *cells, *[""] * (3 - len(cells))]


def speed_steps():
    rows = {row.pop("method"): {key: float(value) for key, value in row.items()} for row in records.read("speed_steps")}
    yield ["", "WRN-28-2", "of bare", "of FixMatch", "*that in the CCPL paper*", "small CNN", "of bare"]
    for method, row in rows.items():
        published = PAPER.get(method, {}).get("seconds_per_step")
        published = f"{float(published) / float(PAPER['FixMatch']['seconds_per_step']):.1f}x" if published else ""
        wide, small = (
            [f"{1000 * row[n]:.0f} ms", f"{row[n] / row[f'{n}_bare']:.2f}x"] for n in ("wrn_28_2", "small_cnn")
        )
        yield [method, *wide, f"{row['wrn_28_2'] / rows['FixMatch']['wrn_28_2']:.2f}x", published, *small]


def speed_views():
    yield ["side", "batch", "ours", "Pillow", "speed-up"]
    for row in records.read("speed_views"):
        ours, pillow = float(row["microseconds"]), float(row["pillow"])
        yield [f"{row['size']} px", row["batch"], f"{ours:.0f} µs", f"{pillow:.0f} µs", f"{pillow / ours:.1f}x"]


def speed_state():
    rows = records.read("speed_state")
    yield ["", *(f"{classes} classes" for classes in dict.fromkeys(row["classes"] for row in rows))]
    for part in dict.fromkeys(row["part"] for row in rows):
        yield [part, *(f"{float(r['milliseconds']):.2f} ms, {r['calls']} calls" for r in rows if r["part"] == part)]


def speed_files():
    yield ["", "photos", "time", "bare script", "ratio", "importing its libraries"]
    for row in records.read("speed_files"):
        ours, bare, imports = (float(row[name]) for name in ("seconds", "bare", "imports"))
        cells = [f"{ours:.1f} s", f"{bare:.1f} s", f"{ours / bare:.2f}x", f"{imports:.1f} s"]
        yield [f"`{row['command']}`", f"{int(row['photos']):,}", *cells]


def plain(name, columns):
    """`columns` maps a title to a format over the file's columns."""

    def table():
        yield list(columns)
        for row in records.read(name):
            numbers = {key: float(v) if re.fullmatch(r"[\d.e+-]+", v) else v for key, v in row.items()}
            yield [cell.format(**numbers) for cell in columns.values()]

    return table


COMPUTED = [mnist, mnist_all, digits, precision, ccpl_weights, ccpl_readings, cifar10, cifar10_small_cnn, cifar100]
COMPUTED += [poolmatch_mnist, poolmatch_ablation, poolmatch_frozen, poolmatch_pools]
COMPUTED += [speed_peer, speed_steps, speed_views, speed_state, speed_files]
TABLES = {table.__name__: table for table in COMPUTED} | {
    "speed_start": plain(
        "speed_start", {"": "`{command}`", "time": "{seconds:.2f} s", "importing alone": "{needs}: {imports:.2f} s"}
    ),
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
