"""Moving tensors to a device and between ranks. The collectives do nothing in a single process."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting, except to Apple GPUs, where that can corrupt the copy."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)  # a copy from unpinned memory may wait for the GPU
    return tensor.to(device)


def joined(parts: Iterable[Tensor], most_rows: int) -> Tensor:
    """`torch.cat` of parts as they are made. Kept in a list, each would pin its batch's freed memory in the heap."""
    whole, filled = torch.empty(0), 0
    for part in parts:
        whole = whole if filled else part.new_empty(most_rows, *part.shape[1:])
        whole[filled : filled + len(part)] = part
        filled += len(part)
    return whole[:filled]


def gather(rows: Tensor) -> Tensor:
    """Join the rows of all ranks in rank order, without gradient. Shapes must agree."""
    rows = rows.detach()
    if not (dist.is_available() and dist.is_initialized()):
        return rows
    parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, rows.contiguous())
    return torch.cat(parts)


def copy_from_rank_zero(tensors: list[Tensor]) -> None:
    if dist.is_available() and dist.is_initialized():
        for tensor in tensors:
            dist.broadcast(tensor, src=0)
