"""Small modules that sit on the encoder's features."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.networks.convolutional import LEAK


def perceptron(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Linear layers with ReLUs between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


class Projector(nn.Sequential):
    """Two layers that map features to the unit sphere."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, batch_norm: bool = False, nonnegative: bool = False
    ) -> None:
        super().__init__(
            nn.Linear(inputs, hidden),
            nn.BatchNorm1d(hidden) if batch_norm else nn.Identity(),
            nn.LeakyReLU(LEAK),
            nn.Linear(hidden, outputs),
            nn.ReLU() if nonnegative else nn.Identity(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(super().forward(features), dim=1, eps=1e-6)


class OneVsAll(nn.Linear):
    """For each class, the log-probabilities that an image is outside it and inside it: (N, 2, classes)."""

    def __init__(self, inputs: int, num_classes: int) -> None:
        super().__init__(inputs, 2 * num_classes, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).unflatten(1, (2, -1)).log_softmax(1)


class Matcher(nn.Module):
    """T2T's head: the logit that an image and a class belong together."""

    def __init__(self, inputs: int, num_classes: int, hidden: int = 128) -> None:
        super().__init__()
        self.classes = nn.Embedding(num_classes, hidden)
        nn.init.uniform_(self.classes.weight, -(num_classes**-0.5), num_classes**-0.5)  # as a layer on one-hot rows
        self.layers = nn.Sequential(
            nn.Linear(inputs + hidden, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 1)
        )

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        return self.layers(torch.cat([features, self.classes(classes)], dim=1)).squeeze(1)


class Prototypes(nn.Module):
    """A copy of the queues' prototypes. It is averaged with the weights, so it matches the EMA network."""

    centers: Tensor
    similarity: Tensor

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centers", torch.zeros(num_classes, width))
        self.register_buffer("similarity", torch.ones(num_classes))

    def keep(self, centers: Tensor, similarity: Tensor) -> None:
        self.centers.copy_(centers)
        self.similarity.copy_(similarity)


class Metric(nn.Module):
    """A fixed linear map of frozen features, which then get their old length back."""

    center: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.center) @ self.matrix, dim=1) * features.norm(dim=1, keepdim=True)


class NearestLabeled(nn.Module):
    """The cosine distance to the nearest labeled image. On frozen features it is the whole unknown score."""

    references: Tensor
    _skips_copies = False

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("references", torch.zeros(count, width))

    def keep(self, features: Tensor) -> None:
        self.references.copy_(F.normalize(features, dim=1))

    def forward(self, features: Tensor) -> Tensor:
        distances = 1 - F.normalize(features, dim=1) @ self.references.T
        return (distances.masked_fill(distances < 1e-4, 2) if self._skips_copies else distances).amin(1)

    @contextmanager
    def skipping_copies(self) -> Iterator[None]:
        """So that a labeled image is scored against the others, and neither itself nor its copies."""
        self._skips_copies = True
        try:
            yield
        finally:
            self._skips_copies = False

    def leave_one_out(self) -> Tensor:
        with self.skipping_copies():
            return torch.cat([self(rows) for rows in self.references.split(1024)])
