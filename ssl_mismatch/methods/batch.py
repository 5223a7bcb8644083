"""What goes into a method's losses, and what comes out of its prediction."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """Augmented images. `pool` has one tensor for each of the method's `pool_views`."""

    labeled: Tensor
    labels: Tensor
    pool: tuple[Tensor, ...]
    pool_indices: Tensor
    extra: tuple[Tensor, ...] = ()  # whatever else a method's `make_views` draws


class Prediction(NamedTuple):
    logits: Tensor
    unknown_score: Tensor
