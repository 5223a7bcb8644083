"""Refuse a Trainer that a model cannot work with."""

import lightning as L
from torch import nn

from ssl_mismatch.messages import require
from ssl_mismatch.networks.network import AUTOCAST_DTYPES, Network


def check_trainer(trainer: L.Trainer, network: Network) -> None:
    supported = trainer.precision in ("32-true", *AUTOCAST_DTYPES)
    require(supported, f"Use the precision 32-true, bf16-mixed or 16-mixed, not {trainer.precision}.")
    fused = any(isinstance(layer, nn.BatchNorm2d) and type(layer) is not nn.BatchNorm2d for layer in network.modules())
    require(
        not (fused and getattr(trainer.strategy, "_layer_sync", None)),
        "sync_batchnorm would drop the activations that this backbone keeps in its BatchNorm layers. Leave it off.",
    )
