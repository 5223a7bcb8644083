import copy
from typing import Any, Self

import lightning as L
import torch
from torch import Tensor

from ssl_mismatch.callbacks.state import StateCallback, optimizer_stepped
from ssl_mismatch.devices import copy_from_rank_zero
from ssl_mismatch.messages import require
from ssl_mismatch.networks.network import Network


class MovingAverage(StateCallback):
    """The EMA copy of a network, which every evaluation uses.

    BatchNorm's statistics are averaged with the weights, so the two match. The decay warms up so that the
    average spans about a tenth of the steps so far, which suits a run of any length.
    """

    network: Network

    def __init__(self, decay: float) -> None:
        super().__init__()
        require(0 <= decay < 1, f"ema_decay must be from 0 to below 1, not {decay}.")
        self.decay = decay
        self._averaged: list[Tensor] = []
        self._sources: list[Tensor] = []

    def follow(self, live: Network) -> None:
        self._live = (live,)  # in a tuple, so that it is not saved here as well
        shared = {id(live.encoder): live.encoder} if live.frozen else {}
        self.network = copy.deepcopy(live, shared).requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def on_train_start(self, *_: Any) -> None:
        pairs = zip(*([*net.parameters(), *net.buffers()] for net in (self.network, *self._live)), strict=True)
        moving = [(own, live) for own, live in pairs if own is not live and own.is_floating_point()]
        self._averaged, self._sources = [own for own, _ in moving], [live for _, live in moving]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if optimizer_stepped(trainer, batch_idx):
            step = trainer.global_step
            torch._foreach_lerp_(self._averaged, self._sources, 1 - min(self.decay, step / (step + 9)))

    def on_train_end(self, *_: Any) -> None:
        copy_from_rank_zero(list(self.network.buffers()))  # each rank saw its own last batch
