"""What methods remember of earlier batches. Each is a module, so checkpoints hold it."""

import torch
from torch import Tensor, nn

from ssl_mismatch.callbacks.state import push
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import require


class RunningMean(nn.Module):
    """An exponential moving average whose decay warms up as the averaged network's does."""

    value: Tensor
    count: Tensor

    def __init__(self, start: Tensor, decay: float) -> None:
        super().__init__()
        require(0 <= decay < 1, f"A decay must be from 0 to below 1, not {decay}.")
        self.decay = decay
        self.register_buffer("value", start.float())
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def update(self, value: Tensor) -> Tensor:
        """Every rank must give the same value. Returns the new mean."""
        self.count += 1
        return self.value.lerp_(value, 1 - (self.count / (self.count + 9)).clamp(max=self.decay))


class MemoryBank(nn.Module):
    """The latest rows of all ranks, first in and first out. Empty slots hold 0."""

    rows: Tensor
    pushed: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(size, width))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.long))

    def update(self, rows: Tensor) -> None:
        push(self.rows, self.pushed, gather(rows))


class ImageTable(nn.Module):
    """An entry for each image, 0 at first, to which all ranks write."""

    entries: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("entries", torch.zeros(shape))

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.entries[indices]

    def add(self, indices: Tensor, values: Tensor) -> None:
        self.entries.index_add_(0, gather(indices), gather(values))

    def write(self, indices: Tensor, values: Tensor) -> None:
        """For a table of single numbers. An image that a batch holds twice gets the larger value."""
        self.entries.scatter_reduce_(0, gather(indices), gather(values), "amax", include_self=False)
