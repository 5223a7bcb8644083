"""Compile a method's networks and losses into one graph, and replay it as a CUDA graph on a GPU."""

from typing import Any, Literal

import lightning as L
import torch
from torch import Tensor

from ssl_mismatch.messages import say
from ssl_mismatch.methods.base import Batch, Method

FEWEST_STEPS = 5000  # a shorter run would not win back the minute of compiling


class Compilation(L.Callback):
    def __init__(self, wanted: bool | Literal["auto"], backend: Any = "inductor") -> None:
        self.wanted, self.backend = wanted, backend

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if not (isinstance(pl_module, Method) and self.applies(trainer, pl_module)):
            return
        # A replay overwrites the last gradients, which accumulation still needs.
        self._replayed = pl_module.device.type == "cuda" and trainer.accumulate_grad_batches == 1
        self._method = pl_module
        mode = "reduce-overhead" if self._replayed else None
        self._compiled = torch.compile(pl_module.losses, backend=self.backend, mode=mode, dynamic=False)
        pl_module.compiled_losses = self._losses
        say("The first steps compile the network, which can take minutes. --trainer.compile false turns that off.")

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        pl_module.compiled_losses = None

    def applies(self, trainer: L.Trainer, method: Method) -> bool:
        if self.wanted != "auto":
            return self.wanted
        one_gpu = trainer.strategy.root_device.type == "cuda" and trainer.world_size == 1
        return one_gpu and method.traceable and not method.network.frozen and trainer.max_steps >= FEWEST_STEPS

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        if self._replayed:
            torch.compiler.cudagraph_mark_step_begin()
        try:
            return self._compiled(batch)
        except torch._dynamo.exc.TorchDynamoException as error:  # such as a machine without a C compiler
            say(f"Compiling failed, so the run goes on without it: {str(error).strip().splitlines()[0]}")
            self._method.compiled_losses = None
            return self._method.losses(batch)
