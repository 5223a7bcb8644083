"""Huang, Xue, Han, Yang and Gong, "Universal Semi-Supervised Learning", NeurIPS 2021, around FixMatch's loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.augment import mixing_shares
from ssl_mismatch.callbacks.memories import ImageTable
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.losses.consistency import gaussian
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import perceptron
from ssl_mismatch.networks.network import in_mode

NUDGE = 0.0014  # of normalized pixels, against the gradient
CLASS_WEIGHTS_START = 100 / 15_000


class CAFA(Method):
    """Find the classes that the labeled images and the pool share, align their features, and train on those.

    Args:
        threshold: The confidence that a pseudo-label needs.
        ramp_up: The share of the run over which the pool's loss rises along a Gaussian.
        adversarial_ramp_up: Likewise for the two discriminators' losses.
    """

    pool_views = ("weak", "strong")
    class_sizes: Tensor

    def __init__(
        self,
        num_classes: int,
        threshold: float = 0.95,
        ramp_up: float = 0.27,
        adversarial_ramp_up: float = 0.53,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.ramp_up, self.adversarial_ramp_up = ramp_up, adversarial_ramp_up
        for name in ("adversary", "separator"):  # D and D′: the logit that features are of the pool
            self.network.heads[name] = perceptron(self.network.width, 16, 16, 1, dropout=0.5)
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def prepare(self, info: DataInfo) -> None:
        self.labeled_weights, self.labels = ImageTable(sum(info.labeled_counts)), ImageTable(sum(info.labeled_counts))
        self.pool_weights = ImageTable(info.pool_size)
        self.register_buffer("class_sizes", torch.tensor(info.labeled_counts))

    def make_views(self, raw: RawBatch) -> Batch:
        share = send(mixing_shares(1, alpha=0.75), self.device)
        return super().make_views(raw)._replace(extra=(raw.labeled_indices, share))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        (labeled_indices, share), classifier = batch.extra, self.network.classifier
        labeled_shift, pool_shift = self.confidence_shift(batch.labeled), self.confidence_shift(batch.pool[0])
        labeled, weak, strong = self.network.embed_together(batch.labeled, *batch.pool)
        probabilities = classifier(weak).detach().softmax(1)

        reversal = torch.tanh(1.5 * self.progress)  # the authors' schedule over their 15,000 steps
        both = torch.cat([labeled, weak])
        fooled = self._discriminate("adversary", both.detach().lerp(both, -reversal)).tensor_split([len(labeled)])
        adversarial = (self.labeled_weights[labeled_indices] * F.softplus(fooled[0])).mean()
        adversarial = adversarial + (self.pool_weights[batch.pool_indices] * F.softplus(-fooled[1])).mean()

        labeled_side, pool_side = self._discriminate("separator", both.detach()).tensor_split([len(labeled)])
        separation = F.softplus(labeled_side).mean() + F.softplus(-pool_side).mean()
        separation = separation + self._blend_loss(labeled, weak[_partners(batch.labels, probabilities)], share)

        class_weights = self._class_weights()
        weights = _relative(_stretched(pool_shift) - pool_side.detach().sigmoid())
        self.labeled_weights.write(labeled_indices, _relative(labeled_side.sigmoid() - _stretched(labeled_shift)))
        self.labels.write(labeled_indices, batch.labels.float())
        self.pool_weights.write(batch.pool_indices, weights)

        targets = F.normalize(probabilities * class_weights, p=1)
        pseudo_labels, weights = targets.argmax(1), weights * self.confident.mask(targets)
        self.note_pool(batch, pseudo_labels, weights)
        self.note("class_weight", class_weights)
        ramp, adversarial_ramp = gaussian(self.ramp(self.ramp_up)), gaussian(self.ramp(self.adversarial_ramp_up))
        return {
            "supervised": F.cross_entropy(classifier(labeled), batch.labels),
            "unlabeled": ramp * weighted_cross_entropy(classifier(strong), pseudo_labels, weights),
            "adversarial": adversarial_ramp * adversarial,
            "separation": adversarial_ramp * separation,
        }

    def confidence_shift(self, images: Tensor) -> Tensor:
        """How far a nudge towards its own prediction moves an image's confidence."""
        images = images.float().requires_grad_()
        with in_mode(self.network, training=False), self.network.encoder_precision(None):  # bf16 would lose the nudge
            before = self.network(images).softmax(1)
            (gradient,) = torch.autograd.grad(F.cross_entropy(2 * before, before.argmax(1)), images)
            with torch.no_grad():
                after = self.network(images - NUDGE * gradient.sign() * self.network.std_of(images)).softmax(1)
                return (after.amax(1) - before.amax(1)).abs()

    def _discriminate(self, head: str, features: Tensor) -> Tensor:
        return self.network.heads[head](features).squeeze(1)

    def _blend_loss(self, labeled: Tensor, partners: Tensor, share: Tensor) -> Tensor:
        """D′ must tell the pool's share in a blend, above all of two similar images."""
        labeled, partners = labeled.detach(), partners.detach()
        logits = self._discriminate("separator", partners.lerp(labeled, share))
        similarity = _stretched(F.cosine_similarity(labeled, partners))
        return F.binary_cross_entropy_with_logits(logits, (1 - share).expand_as(logits), similarity)

    def _class_weights(self) -> Tensor:
        sums = torch.zeros_like(self.class_sizes, dtype=torch.float32)
        sums.index_add_(0, self.labels.entries.long(), self.labeled_weights.entries)
        return torch.where(self.progress > CLASS_WEIGHTS_START, _relative(sums / self.class_sizes), 1)


def _stretched(values: Tensor) -> Tensor:
    """From 0 to 1, or all 1 if they are equal."""
    low, high = values.detach().aminmax()
    return torch.where(high > low, (values.detach() - low) / (high - low), 1)


def _relative(values: Tensor) -> Tensor:
    stretched = _stretched(values)
    return stretched / stretched.mean()


def _partners(labels: Tensor, probabilities: Tensor) -> Tensor:
    """The n-th labeled image of a class gets the pool image that is the n-th most likely to be of that class."""
    place_in_class = (labels[:, None] == labels).tril(-1).sum(1)
    return probabilities.argsort(dim=0, descending=True, stable=True)[place_in_class % len(probabilities), labels]
