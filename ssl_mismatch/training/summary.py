"""A run's result, as figures and in words."""

import math
import shlex
from pathlib import Path
from typing import Any

from ssl_mismatch.callbacks.evaluation import Result
from ssl_mismatch.data.images import NO_LABEL, UNKNOWN_SEEN
from ssl_mismatch.methods.base import Method

NO_RESULT = Result({}, {}, None)


def summarize(model: Method) -> dict[str, Any]:
    """The contents of summary.json. A figure without meaning is None."""
    assert model.info is not None
    test, validation = (model.evaluation.results.get(stage, NO_RESULT) for stage in ("test", "val"))
    truth = model.data.split.pool.labels

    def figure(name: str, result: Result = test) -> float | None:
        value = result.metrics.get(name, math.nan)
        return None if math.isnan(value) else value

    return {
        "method": type(model).__name__,
        "seed": model.info.seed,
        "steps": model.steps_done,
        "test_accuracy": figure("accuracy"),
        "pool_auroc": figure("pool_auroc"),
        "seconds_per_step": model.step_log.seconds_per_step,
        "validation_accuracy": figure("accuracy", validation),
        "test_auroc_seen": figure("auroc_seen"),
        "test_auroc_unseen": figure("auroc_unseen"),
        "test_open_set_accuracy": figure("open_set_accuracy"),
        "pool_score_shared": figure("pool_score_shared"),
        "pool_score_unknown": figure("pool_score_unknown"),
        "pool_unknown_share": float((truth == UNKNOWN_SEEN).mean()) if len(truth) and NO_LABEL not in truth else None,
        "test_recall": {name: figure(f"recall/{name}") for name in model.info.class_names},
        "collapsed_to": (test if test.parts else validation).collapsed_to,
        "calibration": model.evaluation.calibration.source,
        "backbone": model.hparams["backbone"],
        "parameters": sum(weight.numel() for weight in model.network.parameters()),
        "split": model.info.fingerprint,
    }


def in_words(model: Method, stage: str) -> list[str]:
    """Sentences about the latest "test" or "val" pass."""
    results = model.evaluation.results
    if "held_out" not in results.get(stage, NO_RESULT).parts and "val" in results:
        stage = "val"
    result, name = results.get(stage, NO_RESULT), "test" if stage == "test" else "validation"
    metrics = {key: value for key, value in result.metrics.items() if not math.isnan(value)}
    lines = [
        f"{type(model).__name__} trained for {model.steps_done:,} steps. Without a test, its accuracy is not known."
    ]
    if "accuracy" in metrics:
        count = int((result.parts["held_out"].truth >= 0).sum())
        lines = [
            f"{type(model).__name__} gets {metrics['accuracy']:.2%} of {count:,} {name} images of known classes "
            f"right, after {model.steps_done:,} steps."
        ]
        recalls = {key.removeprefix("recall/"): value for key, value in metrics.items() if key.startswith("recall/")}
        weakest = min(recalls, key=recalls.__getitem__)
        if recalls[weakest] < 1:
            lines.append(f"Its weakest class is '{weakest}', at {recalls[weakest]:.1%}.")
    if "pool" in result.parts and stage == "test" and not metrics.keys() & {"pool_auroc", "pool_accuracy"}:
        flagged = result.parts["pool"].unknown_score > model.evaluation.calibration.threshold
        pool = f"The model flags {int(flagged.sum()):,} of the {len(flagged):,} pool images as unknown."
        lines = [*lines, pool] if "accuracy" in metrics else [pool, *lines]
    places = {
        "pool_auroc": "in the pool",
        "auroc_seen": f"on {name} images",
        "auroc_unseen": "on classes never seen",
    }
    if aurocs := [f"{metrics[key]:.3f} {place}" for key, place in places.items() if key in metrics]:
        lines.append(f"It tells unknown images from known ones with an AUROC of {', '.join(aurocs)} (0.5 is chance).")
    if result.collapsed_to is not None:
        lines.append(f"The model has collapsed: it calls every image '{result.collapsed_to}'.")
    return lines


def against_the_floor(model: Method, floor: float | None, config: Path | None) -> list[str]:
    """Whether the pool helped, or how to find out."""
    test = model.evaluation.results.get("test", NO_RESULT)
    if not model.uses_pool:
        return ["It learned from the labeled images alone, so the pool neither helped nor harmed it."]
    if "accuracy" not in test.metrics:
        return []
    if floor is None:
        how = f"lightning fit --config {shlex.quote(str(config))} --model Supervised" if config else "Supervised"
        return [f"To learn whether the pool helped, compare with the floor: {how}"]
    accuracy, count = test.metrics["accuracy"], int((test.parts["held_out"].truth >= 0).sum())
    noise = 2 * math.sqrt((accuracy * (1 - accuracy) + floor * (1 - floor)) / count)
    verdict = (
        "made no clear difference" if abs(accuracy - floor) <= noise else "helped" if accuracy > floor else "harmed"
    )
    return [f"In this one run the pool {verdict}: without it, the same network gets {floor:.2%}."]
