"""Score validation and test passes, and calibrate the unknown threshold."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import lightning as L
import torch
from torch import Tensor

from ssl_mismatch.callbacks.metrics import Calibration, Judged, held_out_metrics, keeping, pool_metrics
from ssl_mismatch.callbacks.state import optimizer_stepped, total_steps
from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import require, say


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float]
    parts: dict[str, Judged]  # "held_out" and "pool", where they have images
    collapsed_to: str | None


def _three_lists() -> tuple[list[float], ...]:
    return [], [], []


class Evaluation(L.Callback):
    def __init__(self, known_share: float) -> None:
        require(0 < known_share <= 1, f"known_share must be above 0 and at most 1, not {known_share}.")
        self.calibration = Calibration(known_share=known_share)
        self.known_share = known_share
        self.results: dict[str, Result] = {}  # the latest "val" and "test"
        # Not tensors: a small one kept from each batch would pin that batch's freed memory in the heap.
        self._columns: dict[str, tuple[list[float], ...]] = defaultdict(_three_lists)

    def calibrate(self, known_scores: Tensor, source: Any) -> None:
        threshold = keeping(known_scores, self.known_share)
        self.calibration = Calibration(threshold, self.known_share, source, len(known_scores))

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.results = {}

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        trainer.callback_metrics.pop("step", None)  # or a ModelCheckpoint would name its files by the last validation

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        last_step = optimizer_stepped(trainer, batch_idx) and trainer.global_step == total_steps(trainer)
        if not (last_step or trainer.should_stop):
            return
        trainer.should_stop = True  # makes Lightning validate the final weights, whatever its interval
        if not trainer.enable_validation and not module.network.frozen:
            self.calibrate(module.score_labeled(), "uncalibrated")

    def on_validation_batch_end(
        self,
        trainer: L.Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        values = batch.indices, outputs["logits"].argmax(1), outputs["unknown_score"]
        for column, value in zip(self._columns[batch.part], values, strict=True):
            column.extend(value.tolist())

    def on_test_batch_end(self, *arguments: Any, **keywords: Any) -> None:
        self.on_validation_batch_end(*arguments, **keywords)

    def on_validation_epoch_end(self, trainer: L.Trainer, module: Any) -> None:
        parts = self._collect(module.data.validation_parts(), module.device)
        if trainer.sanity_checking:
            return
        if trainer.state.fn == "fit" and not module.network.frozen:
            known = parts["held_out"].truth >= 0
            if known.any():
                self.calibrate(parts["held_out"].unknown_score[known], "validation")
        self._report("val", module, parts)

    def on_test_epoch_end(self, trainer: L.Trainer, module: Any) -> None:
        self._report("test", module, self._collect(module.data.test_parts(), module.device))

    def _collect(self, sets: Mapping[str, ImageSet], device: torch.device) -> dict[str, Judged]:
        parts = {}
        for part, columns in self._columns.items():
            indices, predicted, scores = (gather(torch.tensor(column, device=device)).cpu() for column in columns)
            real = indices < len(sets[part])
            truth = torch.from_numpy(sets[part].labels[indices[real].numpy()])
            parts[part] = Judged(indices[real], predicted[real], scores[real], truth)
        self._columns.clear()
        return parts

    def _report(self, stage: str, module: Any, parts: dict[str, Judged]) -> None:
        names = module.data.class_names
        metrics = pool_metrics(parts["pool"]) if "pool" in parts else {}
        if "held_out" in parts:
            metrics |= held_out_metrics(parts["held_out"], names, self.calibration.threshold)
        predicted = torch.cat([part.predicted for part in parts.values()])
        collapsed_to = names[predicted[0]] if len(predicted) > 1 and len(predicted.unique()) == 1 else None
        if collapsed_to is not None:
            say(f"Warning: a collapse at step {module.steps_done:,}. The model calls every image '{collapsed_to}'.")
        self.results[stage] = Result(metrics, parts, collapsed_to)
        logged = {f"{stage}/{name}": value for name, value in metrics.items()} | {"step": float(module.steps_done)}
        module.log_dict(logged, sync_dist=True, reduce_fx="max")  # every rank holds the same figures
