import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.state import StateCallback, push
from ssl_mismatch.devices import gather


class DistributionAlignment(StateCallback):
    """Divide predictions by their recent mean. This assumes that the pool holds every class equally often."""

    batch_means: Tensor
    pushed: Tensor

    def __init__(self, num_classes: int, batches: int = 32) -> None:
        super().__init__()
        self.register_buffer("batch_means", torch.zeros(batches, num_classes))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.long))

    def update(self, probabilities: Tensor) -> None:
        push(self.batch_means, self.pushed, gather(probabilities).mean(0, keepdim=True))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Update, and then align."""
        self.update(probabilities)
        return F.normalize(probabilities / self.batch_means.sum(0).clamp(min=1e-12), p=1)
