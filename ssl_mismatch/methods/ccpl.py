"""Li et al., "Class-Wise Contrastive Prototype Learning for Semi-Supervised Classification Under
Intersectional Class Mismatch", IEEE Transactions on Multimedia, 2024. Equation numbers are the paper's.
"""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.prototype_queue import PrototypeQueueCallback
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.losses.prototype import (
    contrastive_separation_loss,
    private_suppression_loss,
    supervised_prototype_loss,
)
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Projector, Prototypes
from ssl_mismatch.networks.network import Network, together


class CCPL(Method):
    """Class prototypes label and weight the pool, and suppress the classes that it seems to lack.

    Args:
        temperature: τ of the similarity exp(a · b / τ).
        queue_length: Embeddings kept for each class. By default five times the labels per class.
        spl_weight: The weight of Eq. 1. As for the next three, 0 switches the loss off.
        ood_weight: The weight of Eq. 3.
        pri_weight: The weight of Eq. 5.
        ssl_weight: The weight of Eq. 8.
        weighted: Weight Eq. 8 by w. False gives every pool image the weight 1.
        warmup: The share of the run that uses labeled images alone. The paper leaves this and the rest open.
        ramp_up: The share of the run after that over which the pool's losses rise from 0.
        embedding_size: The projector's output.
        batch_norm: BatchNorm in the projector. With 'joint' it takes labeled and pool images in one batch. With True
            it takes them apart, and may then map a very dirty pool onto one prototype.
        nonnegative: End the projector with a ReLU.
        weak_gradient: Let Eq. 3 train through the weak view as well as the strong one.
    """

    pool_views = ("weak", "strong")
    traceable = True

    def __init__(
        self,
        num_classes: int,
        temperature: float = 0.95,
        queue_length: int | None = None,
        spl_weight: float = 1.0,
        ood_weight: float = 1.0,
        pri_weight: float = 1.0,
        ssl_weight: float = 1.0,
        weighted: bool = True,
        warmup: float = 0.2,
        ramp_up: float = 0.2,
        embedding_size: int = 32,
        batch_norm: bool | Literal["joint"] = "joint",
        nonnegative: bool = False,
        weak_gradient: bool = False,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(embedding_size >= 2, f"embedding_size must be 2 or more, not {embedding_size}.")
        require(batch_norm in ("joint", True, False), f"batch_norm must be 'joint', True or False, not {batch_norm!r}.")
        self.temperature, self.queue_length, self.weighted = temperature, queue_length, weighted
        self.spl_weight, self.ood_weight = spl_weight, ood_weight
        self.pri_weight, self.ssl_weight = pri_weight, ssl_weight
        self.warmup, self.ramp_up, self.weak_gradient = warmup, ramp_up, weak_gradient
        self.joint_batch = batch_norm == "joint"
        projector = Projector(self.network.width, 128, embedding_size, bool(batch_norm), nonnegative)
        self.network.heads["projector"] = projector
        self.network.heads["prototypes"] = Prototypes(num_classes, embedding_size)
        self.queue = PrototypeQueueCallback(num_classes, embedding_size, queue_length or 1, temperature)

    def prepare(self, info: DataInfo) -> None:
        self.queue.reset(self.queue_length or 5 * sum(info.labeled_counts) // self.num_classes)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = self.network.embed_together(batch.labeled, *batch.pool)
        labeled_logits, weak_logits, strong_logits = map(self.network.classifier, features)
        projector = self.network.heads["projector"]
        labeled, weak, strong = together(projector, *features) if self.joint_batch else map(projector, features)
        weak = weak if self.weak_gradient else weak.detach()

        self.queue.update(labeled, batch.labels)
        queues = self.queue.summary()
        labeled_to_prototypes = labeled @ queues.prototypes.T / self.temperature
        weak_to_prototypes = weak @ queues.prototypes.T / self.temperature

        nearest, w = nearest_and_weight(weak_to_prototypes.detach(), queues.similarity)
        safe = (w > 1) & (self.progress >= self.warmup)  # Eq. 2
        self.queue.update(weak, nearest, keep=safe)
        self.network.heads["prototypes"].keep(*queues)  # type: ignore[operator]
        self.note_pool(batch, nearest, w)
        self.note("pool/share_safe", safe.float().mean())
        self.note("similarity_ratio", queues.similarity_ratio)

        spl = supervised_prototype_loss(labeled_to_prototypes, batch.labels)  # Eq. 1
        ood = contrastive_separation_loss(weak, strong, weak_to_prototypes, self.temperature)  # Eq. 3
        pri = private_suppression_loss(weak_logits, queues.similarity_ratio)  # Eq. 4 to 6
        ssl = weighted_cross_entropy(strong_logits, nearest, w if self.weighted else torch.ones_like(w))  # Eq. 8
        ramp = self.ramp(self.ramp_up, start=self.warmup)
        return {  # Eq. 9
            "supervised": F.cross_entropy(labeled_logits, batch.labels),
            "spl": self.spl_weight * spl,
            "ood": self.ood_weight * ramp * ood,
            "pri": self.pri_weight * ramp * pri,
            "ssl": self.ssl_weight * ramp * ssl,
        }

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """1 - w."""
        prototypes = network.heads["prototypes"]
        assert isinstance(prototypes, Prototypes)
        to_prototypes = network.heads["projector"](features) @ prototypes.centers.T / self.temperature
        return 1 - nearest_and_weight(to_prototypes, prototypes.similarity)[1]


def nearest_and_weight(to_prototypes: Tensor, similarity: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest prototype of Eq. 2, and w of Eq. 7."""
    closeness, nearest = to_prototypes.max(1)
    return nearest, closeness.exp() / similarity[nearest]
