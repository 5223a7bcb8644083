"""Tarvainen and Valpola, "Mean teachers are better role models", NeurIPS 2017."""

from typing import Any

from torch import Tensor

from ssl_mismatch.methods.pimodel import PiModel
from ssl_mismatch.networks.network import in_mode


class MeanTeacher(PiModel):
    """The Π-model with the averaged network as its target.

    Args:
        unlabeled_weight: The weight of the squared difference from the teacher, a mean over classes.
    """

    def __init__(self, num_classes: int, unlabeled_weight: float = 50.0, **recipe: Any) -> None:
        super().__init__(num_classes, unlabeled_weight=unlabeled_weight, **recipe)

    def target_logits(self, images: Tensor) -> Tensor:
        teacher = self.ema.network
        with in_mode(teacher, self.training), teacher.frozen_statistics():
            return teacher(images)
