import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.methods.base import Batch, Method


class Supervised(Method):
    """The floor: the same recipe as any other method, on the labeled images alone."""

    traceable = True

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"supervised": F.cross_entropy(self.network(batch.labeled), batch.labels)}
