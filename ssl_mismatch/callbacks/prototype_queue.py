"""CCPL's embedding queues."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_mismatch.callbacks.state import StateCallback
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import require


class QueueSummary(NamedTuple):
    prototypes: Tensor  # p_k, (classes, width)
    similarity: Tensor  # s_k, (classes,)

    @property
    def similarity_ratio(self) -> Tensor:
        """t_k of Eq. 4: high for a class that the pool seems to lack."""
        return 1 - self.similarity / self.similarity.max()


class PrototypeQueueCallback(StateCallback):
    """A first-in, first-out queue of embeddings for each class. Read it with `summary`, fill it with `update`."""

    embeddings: Tensor
    pushed: Tensor

    def __init__(
        self, num_classes: int, width: int, length: int, temperature: float = 0.95, name: str | None = None
    ) -> None:
        super().__init__(name)
        require(temperature > 0, f"temperature must be above 0, not {temperature}.")
        self.num_classes, self.width, self.temperature = num_classes, width, temperature
        self.reset(length)

    def reset(self, length: int) -> None:
        require(length >= 1, f"A queue's length must be 1 or more, not {length}.")
        self.length, device = length, self.progress.device
        # The last row takes whatever is not kept, so that no shape depends on the data.
        self.register_buffer("embeddings", torch.zeros(self.num_classes * length + 1, self.width, device=device))
        self.register_buffer("pushed", torch.zeros(self.num_classes, dtype=torch.long, device=device))

    def summary(self) -> QueueSummary:
        """Empty slots do not count. An empty queue has the prototype 0 and the similarity 1."""
        queues = self.embeddings[:-1].view(self.num_classes, self.length, self.width)
        sizes = self.pushed.clamp(1, self.length)
        prototypes = queues.sum(1) / sizes[:, None]
        filled = torch.arange(self.length, device=sizes.device) < sizes[:, None]
        closeness = (queues * prototypes[:, None]).sum(2)  # not a matrix product, which autocast would round
        return QueueSummary(prototypes, ((closeness / self.temperature).exp() * filled).sum(1) / sizes)

    def pick(self, classes: Tensor, places: Tensor) -> Tensor:
        """An embedding of each class, at a place from 0 to below 1 in its queue. An empty queue gives 0."""
        sizes = self.pushed.clamp(max=self.length)[classes]
        return self.embeddings[classes * self.length + (places * sizes).long().minimum(sizes - 1).clamp(min=0)]

    def update(self, embeddings: Tensor, classes: Tensor, keep: Tensor | None = None) -> None:
        """Push every rank's embeddings onto their classes' queues, or only those that `keep` marks."""
        embeddings, classes = gather(embeddings).float(), gather(classes)
        keep = torch.ones_like(classes, dtype=torch.bool) if keep is None else gather(keep)
        of_class = classes[:, None] == torch.arange(self.num_classes, device=classes.device)
        arrivals = (of_class & keep[:, None]).cumsum(0)
        place, totals = arrivals.gather(1, classes[:, None]).squeeze(1) - 1, arrivals[-1]
        keep = keep & (place >= totals[classes] - self.length)
        slots = classes * self.length + (self.pushed[classes] + place) % self.length
        spare = len(self.embeddings) - 1
        self.embeddings.index_copy_(0, torch.where(keep, slots, spare), torch.where(keep[:, None], embeddings, 0))
        self.pushed += totals
