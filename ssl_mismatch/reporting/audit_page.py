"""report.html of an audit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssl_mismatch.data.images import Indices
from ssl_mismatch.data.split import Split
from ssl_mismatch.messages import listed
from ssl_mismatch.reporting import figures
from ssl_mismatch.reporting.page import GALLERY_SIZE, Page, Section, skipped_section, thumbnails


def audit_page(
    result: dict[str, Any], split: Split, scores: NDArray[Any], groups: list[Indices], proposals: dict[int, str]
) -> Page:
    """`result` holds the contents of audit.json."""
    names, pool = [*split.class_names, "unknown"], split.pool
    counts = [*result["estimated_counts"].values(), result["estimated_unknown"]]
    intervals = [*result["count_intervals"].values(), result["unknown_interval"]]
    labels, verdicts = [*result["labeled_counts"].values(), ""], [*result["verdicts"].values(), ""]
    rows = zip(names, labels, counts, intervals, verdicts, strict=True)
    make_up = Section(
        "What the pool holds",
        f"Each interval is meant to hold the true count {result['interval_coverage']:.0%} of the time, provided "
        "that a class's labeled images are a fair sample of it. More labels narrow it.",
        {
            "Estimated counts": figures.make_up(names, counts, intervals),
            "Unknown scores": figures.score_histogram({"pool": scores}, result["unknown_threshold"]),
        },
        [
            ["class", "labels", "estimate", "interval", "verdict"],
            *([name, str(n), f"{count:,}", f"{low:,} to {high:,}", word] for name, n, count, (low, high), word in rows),
        ],
    )
    unknown = Section(
        "The unknown images",
        f"{sum(map(len, groups)):,} images lie beyond the threshold. A group whose images all show one thing "
        "may be a class that you have not labeled. pool.csv gives every image's group.",
        galleries={
            f"Group {number}: {len(group):,} images": thumbnails(pool, dict.fromkeys(_spread(group), ""))
            for number, group in enumerate(groups, start=1)
        },
    )
    gallery = {"Proposed": thumbnails(pool, dict(list(proposals.items())[: 3 * GALLERY_SIZE]))}
    label_next = Section("Label these next", "label_next.csv gives their paths.", galleries=gallery)
    sections = [make_up, *[unknown] * bool(groups), label_next, *skipped_section(split.skipped, split.notes)]
    return Page(f"Audit of the pool, by {result['backbone']}", _answer(result), sections)


def _spread(group: Indices) -> list[int]:
    """From the most typical image to the middle of the group, so the row is a fair picture of it."""
    return group[
        np.linspace(0, max(len(group) // 2, min(len(group), GALLERY_SIZE) - 1), GALLERY_SIZE).astype(int)
    ].tolist()


def _answer(result: dict[str, Any]) -> list[str]:
    size, (low, high) = result["pool_size"], result["unknown_interval"]
    lines = [
        f"About {result['estimated_unknown'] / size:.0%} of the {size:,} pool images belong to no labeled class "
        f"(between {low / size:.0%} and {high / size:.0%})."
    ]
    sentences = {
        "present": "Present: {}.",
        "absent": "Absent, or nearly so: {}.",
        "too few": "Too few labels to tell: {}.",
    }
    for kind, sentence in sentences.items():
        names = [name for name, verdict in result["verdicts"].items() if verdict.startswith(kind)]
        if kind == "present":
            names = [f"{name} (about {result['estimated_counts'][name]:,})" for name in names]
        lines += [sentence.format(listed(names))] if names else []
    return lines
