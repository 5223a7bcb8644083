from typing import Any

import torch
from torch import Tensor

from ssl_mismatch.callbacks.state import StateCallback


class PoolFilter(StateCallback):
    """The pool images that a method takes to be of known classes, as a second stream to draw from."""

    kept: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.reset(0)

    def reset(self, pool_size: int) -> None:
        self.register_buffer("kept", torch.zeros(pool_size, dtype=torch.bool, device=self.progress.device))
        self._members = torch.empty(0, dtype=torch.long)  # a copy on the host, where images are drawn

    def update(self, kept: Tensor) -> None:
        self.kept.copy_(kept)
        self._members = self.kept.nonzero().squeeze(1).cpu()

    def on_train_start(self, *_: Any) -> None:
        self.update(self.kept)  # a checkpoint restores the buffer alone

    def draw(self, count: int) -> Tensor:
        """Pool indices, with replacement. While none is kept they are arbitrary, and `kept` says so."""
        if not len(self._members):
            return torch.randint(len(self.kept), (count,))
        return self._members[torch.randint(len(self._members), (count,))]
