"""FixMatch's optimizer and schedule, which every method here uses."""

import math
from typing import Any

from torch import nn
from torch.optim import SGD
from torch.optim.lr_scheduler import LambdaLR

from ssl_mismatch.networks.network import Network

PRETRAINED_LR_SHARE = 0.01  # the full rate would erase what the encoder knows
PRETRAINED_GRADIENT_NORM = 1.0  # a transformer's gradients are hundreds of times a small network's


def clip_pretrained_gradients(network: Network) -> None:
    if network.pretrained and not network.frozen:
        nn.utils.clip_grad_norm_(network.encoder.parameters(), PRETRAINED_GRADIENT_NORM)


def sgd_with_cosine_decay(
    model: nn.Module, network: Network, lr: float, weight_decay: float, steps: int
) -> dict[str, Any]:
    pretrained = set(network.encoder.parameters()) if network.pretrained else set()
    groups = [
        {
            "params": [
                weight
                for weight in model.parameters()
                if weight.requires_grad and (weight in pretrained) == gentle and (weight.ndim > 1) == decayed
            ],
            "lr": lr * PRETRAINED_LR_SHARE if gentle else lr,
            "weight_decay": weight_decay if decayed else 0.0,
        }
        for gentle in (False, True)
        for decayed in (True, False)
    ]
    optimizer = SGD([group for group in groups if group["params"]], lr, momentum=0.9, nesterov=True, foreach=True)
    schedule = LambdaLR(optimizer, lambda step: math.cos(7 * math.pi * min(step / steps, 1) / 16))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
