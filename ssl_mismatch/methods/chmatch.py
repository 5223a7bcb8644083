"""Wu et al., "CHMatch: Contrastive Hierarchical Matching and Robust Adaptive Threshold Boosted
Semi-Supervised Learning", CVPR 2023. Where the authors' code differs from the paper, this follows the code.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.alignment import DistributionAlignment
from ssl_mismatch.callbacks.thresholds import (
    AdaptiveThresholdCallback,
    FixedThreshold,
    Growth,
    PercentileThreshold,
)
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.losses.contrastive import graph_contrastive_loss, same_label_graph
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import listed, say
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Projector

BANK_BATCHES = 112  # the paper's 50,000 confidences are this many of its batches


class CHMatch(Method):
    """Pseudo-labels for classes and for their groups, and a contrastive loss where both agree.

    Args:
        coarse_head: Also learn the groups of the data's hierarchy.
        graph_matching: Use the contrastive loss.
        fixed_threshold: A confidence to use in place of the bank's percentile.
        first_share: The share of the pool that passes at the start (K).
        last_share: The share that passes once K has grown.
        growth_span: The share of the run over which K grows.
        growth: How K grows. With 'constant' it is last_share throughout.
        bank_size: Confidences kept for each head. By default 112 batches, and 50,000 at most.
        distribution_alignment: Push pseudo-labels towards equal classes. Wrong if the pool lacks some.
        temperature: Of the contrastive loss.
    """

    pool_views = ("weak", "strong", "color")
    traceable = True
    group_of: Tensor

    def __init__(
        self,
        num_classes: int,
        coarse_head: bool = True,
        graph_matching: bool = True,
        fixed_threshold: float | None = None,
        first_share: float = 0.05,
        last_share: float = 0.8,
        growth_span: float = 0.1,
        growth: Growth = "linear",
        bank_size: int | None = None,
        distribution_alignment: bool = False,
        temperature: float = 0.1,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.uses_hierarchy, self.graph_matching = coarse_head, graph_matching
        self.fixed_threshold, self.bank_size, self.temperature = fixed_threshold, bank_size, temperature
        self.schedule = first_share, last_share, growth_span, growth
        self.fine_confident, self.coarse_confident = AdaptiveThresholdCallback(), AdaptiveThresholdCallback()
        self.alignment = DistributionAlignment(num_classes) if distribution_alignment else nn.Identity()
        if graph_matching:
            width = self.network.width
            self.network.heads["projector"] = Projector(width, 128, width, batch_norm=True)
        else:
            self.pool_views = ("weak", "strong")  # type: ignore[assignment]

    def prepare(self, info: DataInfo) -> None:
        bank_size = self.bank_size or min(50_000, BANK_BATCHES * info.pool_batch)
        for confident in (self.fine_confident, self.coarse_confident):
            adaptive = self.fixed_threshold is None
            confident.policy = (
                PercentileThreshold(bank_size, *self.schedule)
                if adaptive
                else FixedThreshold(self.fixed_threshold or 0)
            )
        if self.uses_hierarchy:
            group_of = {name: group for group, names in enumerate(info.hierarchy.values()) for name in names}
            self.register_buffer("group_of", torch.tensor([group_of[name] for name in info.class_names]))
            self.network.heads["coarse"] = nn.Linear(self.network.width, len(info.hierarchy))

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.uses_hierarchy and self.info and self.info.hierarchy_source == "derived":
            groups = listed([f"[{listed(names)}]" for names in self.info.hierarchy.values()])
            say(f"No hierarchy divides these classes, so one was derived from the labeled images: {groups}.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        weak_view, *trained_views = batch.pool
        with torch.no_grad():
            weak = self.network.embed(weak_view)
        labeled, strong, *color = self.network.embed_together(batch.labeled, *trained_views)

        fine = self.network.classifier
        probabilities = self.alignment(fine(weak).detach().softmax(1))
        classes, mask = self._select(self.fine_confident, probabilities, "threshold/fine")
        self.note_pool(batch, classes, mask)
        graph = same_label_graph(classes)
        terms = {
            "supervised": F.cross_entropy(fine(labeled), batch.labels),
            "unlabeled": weighted_cross_entropy(fine(strong), classes, mask),
        }

        if self.uses_hierarchy:
            coarse = self.network.heads["coarse"]
            groups, mask = self._select(self.coarse_confident, coarse(weak).detach().softmax(1), "threshold/coarse")
            graph = graph & same_label_graph(groups)
            terms["supervised_coarse"] = F.cross_entropy(coarse(labeled), self.group_of[batch.labels])
            terms["unlabeled_coarse"] = weighted_cross_entropy(coarse(strong), groups, mask)

        if self.graph_matching:
            anchors, keys = self.network.heads["projector"](torch.cat([strong, *color])).chunk(2)
            terms["contrastive"] = graph_contrastive_loss(anchors, keys, graph, self.temperature)
        return terms

    def _select(self, confident: AdaptiveThresholdCallback, probabilities: Tensor, name: str) -> tuple[Tensor, Tensor]:
        threshold = confident.thresholds()
        self.note(name, threshold)
        confident.update(probabilities)
        return probabilities.argmax(1), confident.mask(probabilities, threshold)
