"""A new method. From this folder:

lightning fit --config digits_case1.yaml --model new_method.SharpMatch --model.temperature 0.4
"""

import torch
import torch.nn.functional as F

from ssl_mismatch import AdaptiveThresholdCallback, FixedThreshold, Method


class SharpMatch(Method):
    """The strong view learns the weak view's sharpened prediction, where that is confident."""

    pool_views = ("weak", "strong")

    def __init__(self, num_classes: int, temperature: float = 0.5, threshold: float = 0.8, **recipe):
        super().__init__(num_classes, **recipe)
        self.temperature = temperature
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def losses(self, batch):
        weak, strong = batch.pool
        with torch.no_grad():
            weak_logits = self.network(weak)
        labeled_logits, strong_logits = self.network.classify_together(batch.labeled, strong)
        mask = self.confident.mask(weak_logits.softmax(1))
        self.note_pool(batch, weak_logits.argmax(1), mask)
        errors = F.cross_entropy(strong_logits, (weak_logits / self.temperature).softmax(1), reduction="none")
        return {"supervised": F.cross_entropy(labeled_logits, batch.labels), "unlabeled": (mask * errors).mean()}
