"""Run a frozen network once over the images, for the cache."""

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from ssl_mismatch.data.cache import Embedder
from ssl_mismatch.networks.network import Network, evaluating


def make_embedder(network: Network, device: torch.device, dtype: torch.dtype | None) -> Embedder:
    identity = xxhash.xxh3_128(repr((network.encoder, network.framing, dtype)).encode())
    for tensor in (network.mean, network.std, *network.encoder.state_dict().values()):
        identity.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)

    def embed(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        # Moved outside inference mode, whose tensors could not be trained afterwards.
        with torch.inference_mode(False), evaluating(network.to(device).encoder), network.encoder_precision(dtype):
            return network.embed(torch.from_numpy(pixels).to(device)).cpu().numpy()

    return Embedder(identity.hexdigest(), network.width, embed)
