"""Khosla et al., "Supervised Contrastive Learning", NeurIPS 2020.

Departure: the classifier learns beside the encoder, on detached features, and not in a second stage.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.losses.contrastive import same_label_graph, supervised_contrastive_loss
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Projector

BASE_TEMPERATURE = 0.07  # the authors' code scales the loss by temperature / this


class SupCon(Method):
    """Views of one class attract each other, and all others repel. It does not use the pool.

    Args:
        temperature: Of the contrastive loss.
    """

    def __init__(self, num_classes: int, temperature: float = 0.1, **recipe: Any) -> None:
        super().__init__(num_classes, **recipe)
        require(temperature > 0, f"temperature must be above 0, not {temperature}.")
        self.temperature = temperature
        self.network.heads["projector"] = Projector(self.network.width, self.network.width, 128)

    def make_views(self, raw: RawBatch) -> Batch:
        return super().make_views(raw._replace(labeled=torch.cat([raw.labeled] * 2), labels=raw.labels.repeat(2)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = self.network.embed(batch.labeled)
        embeddings = self.network.heads["projector"](features)
        contrastive = supervised_contrastive_loss(embeddings, same_label_graph(batch.labels), self.temperature)
        return {
            "contrastive": self.temperature / BASE_TEMPERATURE * contrastive,
            "supervised": F.cross_entropy(self.network.classifier(features.detach()), batch.labels),
        }
