"""What both data modules share: loading on demand, and the streams."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch

from ssl_mismatch.checkpoints import plain
from ssl_mismatch.data.cache import Embedder, chunk_size
from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.hierarchy import Hierarchy, derive_hierarchy, restrict
from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.data.split import DataInfo, Split
from ssl_mismatch.data.stream import EvaluationStream, TrainingStream
from ssl_mismatch.devices import send
from ssl_mismatch.messages import require, say

POOL_SAMPLE = 2000  # pool images scored at each validation


class SplitDataModule(L.LightningDataModule, ABC):
    """A subclass names the known classes and builds the `Split`."""

    def __init__(self, batch_size: int, unlabeled_ratio: float, seed: int | None, flip: bool) -> None:
        super().__init__()
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.batch_size, self.pool_batch_size = batch_size, round(batch_size * unlabeled_ratio)
        self.flip = flip
        require(self.seed >= 0, f"seed must be 0 or more, not {seed}.")
        require(batch_size >= 2, f"batch_size must be 2 or more, not {batch_size}.")
        require(self.pool_batch_size >= 2, "batch_size x unlabeled_ratio must be 2 or more.")
        self.network_framing: Framing | None = None
        self.embedder: Embedder | None = None
        self.settings: dict[str, Any] = {}

    @property
    @abstractmethod
    def class_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def build_split(self) -> Split: ...

    @abstractmethod
    def given_hierarchy(self) -> Hierarchy | None: ...

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def keep_settings(self, **settings: Any) -> None:
        """Keep the constructor's arguments as plain values, from which a checkpoint rebuilds this module."""
        batches = {"batch_size": self.batch_size, "unlabeled_ratio": self.pool_batch_size / self.batch_size}
        self.settings = plain({**settings, **batches, "seed": self.seed, "flip": self.flip})

    def serve(self, framing: Framing | None, embedder: Embedder | None) -> None:
        """Prepare images as a pretrained network expects them, or as its embeddings. A method calls this."""
        if (framing, embedder and embedder.key) != (
            self.network_framing,
            self.embedder and self.embedder.key,
        ):
            self.__dict__.pop("split", None)
            self.__dict__.pop("info", None)
        self.network_framing, self.embedder = framing, embedder

    @cached_property
    def split(self) -> Split:
        split = self.build_split()
        batch = f"{self.batch_size} labeled + {self.pool_batch_size} pool images a batch, over all devices"
        say(f"Split {split.fingerprint()} (seed {self.seed}; {batch})\n{split.describe()}")
        return split

    @cached_property
    def info(self) -> DataInfo:
        given = self.given_hierarchy()
        hierarchy = restrict(given, self.class_names) if given else None  # refuse before any decoding
        split = self.split
        mean, std, class_means = split.labeled_statistics()
        hierarchy = hierarchy or derive_hierarchy(class_means, self.class_names)
        return DataInfo(
            class_names=list(self.class_names),
            labeled_counts=split.counts(split.labeled),
            pool_size=len(split.pool),
            labeled_batch=self.batch_size,
            pool_batch=self.pool_batch_size,
            framing=split.framing,
            flip=self.flip,
            mean=mean,
            std=std,
            hierarchy={group: list(names) for group, names in hierarchy.items()},
            hierarchy_source="given" if given else "derived",
            seed=self.seed,
            fingerprint=split.fingerprint(),
        )

    def train_dataloader(self) -> TrainingStream:
        """With `max_steps` the run is one epoch. Otherwise an epoch is one pass over the larger set."""
        split, trainer = self.split, self.trainer
        rank, world_size = self._rank_and_world_size()
        require(
            self.batch_size % world_size == 0 and self.pool_batch_size % world_size == 0,
            f"A batch of {self.batch_size} labeled + {self.pool_batch_size} pool images cannot be shared "
            f"evenly by {world_size} devices. Make --data.batch_size a multiple of {world_size}.",
        )
        accumulation = trainer.accumulate_grad_batches if trainer else 1
        one_pass = max(len(split.labeled) / self.batch_size, len(split.pool) / self.pool_batch_size)
        steps = trainer.max_steps if trainer and trainer.max_steps > 0 else math.ceil(one_pass / accumulation)
        return TrainingStream(
            split.labeled,
            split.pool,
            self.batch_size,
            self.pool_batch_size,
            self.seed,
            length=steps * accumulation,
            batches_done=lambda: trainer.global_step * accumulation if trainer else 0,
            rank=rank,
            world_size=world_size,
        )

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return type(batch)(*(send(part, device) if torch.is_tensor(part) else part for part in batch))

    def validation_parts(self) -> dict[str, ImageSet]:
        pool = self.split.pool
        sample = np.linspace(0, len(pool), min(len(pool), POOL_SAMPLE), endpoint=False).astype(np.int64)
        return {"held_out": self.split.validation, "pool": pool.where(sample)}

    def test_parts(self) -> dict[str, ImageSet]:
        return {"held_out": self.split.test, "pool": self.split.pool}

    def val_dataloader(self) -> EvaluationStream | list[Any]:
        return self.evaluation_stream(self.validation_parts()) if len(self.split.validation) else []

    def test_dataloader(self) -> EvaluationStream:
        return self.evaluation_stream(self.test_parts())

    def evaluation_stream(self, parts: Mapping[str, ImageSet]) -> EvaluationStream:
        batch_size = 4096 if self.embedder else min(256, chunk_size(self.split.framing))
        return EvaluationStream(parts, batch_size, *self._rank_and_world_size())

    def _rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


def absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
