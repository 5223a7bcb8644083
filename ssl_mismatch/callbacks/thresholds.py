"""Which pseudo-labels to trust. A policy is the rule, and the callback keeps it in step with the run."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from ssl_mismatch.callbacks.memories import RunningMean
from ssl_mismatch.callbacks.state import StateCallback, push
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import require

Growth = Literal["linear", "exponential", "logarithmic", "constant"]


class ThresholdPolicy(nn.Module):
    """Subclass it for a new rule, and keep its state in buffers."""

    def thresholds(self, progress: Tensor) -> Tensor:
        """One threshold, or one for each class. `progress` is the share of the run that is done."""
        raise NotImplementedError

    def update(self, probabilities: Tensor, indices: Tensor | None) -> None:
        """Learn from a batch of all ranks: float32 (N, classes), and the images' places in the pool."""


class FixedThreshold(ThresholdPolicy):
    """FixMatch's rule."""

    def __init__(self, threshold: float = 0.95) -> None:
        super().__init__()
        require(threshold >= 0, f"threshold must be 0 or more, not {threshold}.")
        self.threshold = threshold

    def thresholds(self, progress: Tensor) -> Tensor:
        return torch.full_like(progress, self.threshold)


class PercentileThreshold(ThresholdPolicy):
    """CHMatch's rule: the confidence that the top K of a bank of recent ones reach.

    K grows from `first_share` to `last_share` over the first `growth_span` of the run.
    """

    bank: Tensor
    pushed: Tensor

    def __init__(
        self,
        bank_size: int = 50_000,
        first_share: float = 0.05,
        last_share: float = 0.8,
        growth_span: float = 0.1,
        growth: Growth = "linear",
    ) -> None:
        super().__init__()
        require(bank_size >= 1, f"bank_size must be 1 or more, not {bank_size}.")
        require(0 < first_share <= last_share <= 1, "The shares must satisfy 0 < first_share <= last_share <= 1.")
        require(growth_span > 0, f"growth_span must be above 0, not {growth_span}.")
        self.first_share, self.last_share = first_share, last_share
        self.growth_span, self.growth = growth_span, growth
        self.register_buffer("bank", torch.zeros(bank_size))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.long))

    def share(self, progress: Tensor) -> Tensor:
        time = (progress / self.growth_span).clamp(max=1)
        grown = {
            "linear": time,
            "exponential": torch.expm1(5 * time) / math.expm1(5),
            "logarithmic": torch.log1p(math.expm1(5) * time) / 5,
            "constant": torch.ones_like(time),
        }[self.growth]
        return self.first_share + (self.last_share - self.first_share) * grown

    def thresholds(self, progress: Tensor) -> Tensor:
        passing = (self.share(progress) * self.pushed.clamp(max=len(self.bank))).round().long().clamp(min=1)
        # Empty slots hold 0, and so sort last. Nothing passes while the bank is empty.
        cut = self.bank.sort(descending=True).values.gather(0, passing[None] - 1).squeeze(0)
        return torch.where(self.pushed > 0, cut, 1.01)

    def update(self, probabilities: Tensor, indices: Tensor | None) -> None:
        push(self.bank, self.pushed, probabilities.amax(1))


class CurriculumThreshold(ThresholdPolicy):
    """FlexMatch's rule: a class to which few pool images have been confidently given has a lower threshold."""

    assigned: Tensor

    def __init__(self, num_classes: int, pool_size: int, threshold: float = 0.95) -> None:
        super().__init__()
        self.num_classes, self.threshold = num_classes, threshold
        # Each image's latest confident class. num_classes stands for "none yet".
        self.register_buffer("assigned", torch.full((pool_size,), num_classes))

    def thresholds(self, progress: Tensor) -> Tensor:
        counts = self.assigned.new_zeros(self.num_classes + 1)
        counts = counts.scatter_add(0, self.assigned, torch.ones_like(self.assigned))
        learned = counts[:-1] / counts.max()
        return self.threshold * learned / (2 - learned)

    def update(self, probabilities: Tensor, indices: Tensor | None) -> None:
        if indices is None:
            raise ValueError("CurriculumThreshold needs the images' pool indices: update(probabilities, indices).")
        confidence, classes = probabilities.max(1)
        # A batch can hold an image twice. Its last confident row wins, whatever the order of the writes.
        rows = torch.where(confidence >= self.threshold, torch.arange(len(indices), device=indices.device), -1)
        latest = torch.full_like(self.assigned, -1).scatter_reduce(0, indices, rows, "amax")[indices]
        self.assigned[indices] = torch.where(latest >= 0, classes[latest], self.assigned[indices])


class SelfAdaptiveThreshold(ThresholdPolicy):
    """FreeMatch's rule: the mean confidence so far, scaled for each class by its mean probability."""

    def __init__(self, num_classes: int, decay: float = 0.999) -> None:
        super().__init__()
        self.confidence = RunningMean(torch.tensor(1 / num_classes), decay)
        self.probabilities = RunningMean(torch.full((num_classes,), 1 / num_classes), decay)

    def thresholds(self, progress: Tensor) -> Tensor:
        return self.confidence.value * self.probabilities.value / self.probabilities.value.max()

    def update(self, probabilities: Tensor, indices: Tensor | None) -> None:
        self.confidence.update(probabilities.amax(1).mean())
        self.probabilities.update(probabilities.mean(0))


class AdaptiveThresholdCallback(StateCallback):
    """Read it with `mask` and teach it with `update`, in the order that the method's paper gives."""

    def __init__(self, policy: ThresholdPolicy | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self.policy = policy or FixedThreshold()

    def thresholds(self) -> Tensor:
        return self.policy.thresholds(self.progress)

    def mask(self, probabilities: Tensor, thresholds: Tensor | None = None) -> Tensor:
        """1.0 for each row of (N, classes) whose top probability reaches its class's threshold, else 0.0.

        A caller that has read `thresholds()` already can pass them.
        """
        thresholds = self.thresholds() if thresholds is None else thresholds
        confidence, classes = probabilities.detach().float().max(1)
        return (confidence >= thresholds.expand(probabilities.shape[1])[classes]).float()

    def update(self, probabilities: Tensor, indices: Tensor | None = None) -> None:
        self.policy.update(gather(probabilities).float(), None if indices is None else gather(indices))
