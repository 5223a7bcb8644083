"""RandAugment as OpenMatch, T2T, CCSSL and SSB use it: two of 14 operations, each applied half of the time."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from ssl_mismatch.augment import operations as op
from ssl_mismatch.devices import send

ROUNDS = 2
TOP_LEVEL = 9

Operation = Callable[[Tensor, Tensor], Tensor]

# Each takes images and their levels, from 1 to 9.
PHOTOMETRIC: dict[str, Operation] = {
    "autocontrast": lambda images, level: op.autocontrast(images),
    "equalize": lambda images, level: op.equalize(images),
    "brightness": lambda images, level: op.brightness(images, 0.05 + 0.09 * level),
    "color": lambda images, level: op.color(images, 0.05 + 0.09 * level),
    "contrast": lambda images, level: op.contrast(images, 0.05 + 0.09 * level),
    "sharpness": lambda images, level: op.sharpness(images, 0.05 + 0.09 * level),
    "posterize": lambda images, level: op.posterize(images, 4 + (0.4 * level).floor()),
    "solarize": lambda images, level: op.solarize(images, 256 - (25.6 * level).floor()),
}
GEOMETRIC = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
OPERATIONS = (*PHOTOMETRIC, *GEOMETRIC, "identity")


def apply_by_choice(images: Tensor, choice: Tensor, operations: Sequence[Operation], parameters: Tensor) -> None:
    """Give each image `operations[choice]` in place, with its row of parameters. One choice past them does nothing.

    `choice` and `parameters` are on the host, so the device never waits.
    """
    sizes = choice.bincount(minlength=len(operations) + 1).tolist()
    order = choice.argsort(stable=True)
    parameters = send(parameters[order], images.device)
    order, back = send(torch.stack([order, order.argsort()]), images.device)
    *groups, spared = images.index_select(0, order).split(sizes)
    changed = zip(operations, groups, parameters.split(sizes), strict=False)
    done = torch.cat([*(operation(some, rows) for operation, some, rows in changed if len(some)), spared])
    torch.index_select(done, 0, back, out=images)


def geometric_matrices(kind: Tensor, level: Tensor, size: int) -> Tensor:
    """One matrix an image, for the operation `GEOMETRIC[kind]` at a level from -9 to 9."""
    rotate, shear_x, shear_y, translate_x, translate_y = (level * (kind == i) for i in range(len(GEOMETRIC)))
    angle = torch.deg2rad(3 * rotate)
    shift_x, shift_y = (2 * (0.03 * size * amount).trunc() / size for amount in (translate_x, translate_y))
    # Shears keep the top left corner in place, as Pillow's do.
    top = [angle.cos(), 0.03 * shear_x - angle.sin(), 0.03 * shear_x + shift_x]
    bottom = [0.03 * shear_y + angle.sin(), angle.cos(), 0.03 * shear_y + shift_y]
    return torch.stack([*top, *bottom], dim=1).view(-1, 2, 3)


@cache
def _parameters(size: int) -> Tensor:
    """By operation and level, the level's strength and then a matrix: (OPERATIONS, levels, 7)."""
    choice, level = torch.cartesian_prod(torch.arange(len(OPERATIONS)), torch.arange(-TOP_LEVEL, TOP_LEVEL + 1)).T
    matrices = geometric_matrices(choice - len(PHOTOMETRIC), level.float(), size)
    return torch.cat([level.abs()[:, None], matrices.flatten(1)], dim=1).unflatten(0, (len(OPERATIONS), -1))


_GROUPS: list[Operation] = [
    *(lambda images, rows, change=change: change(images, rows[:, 0]) for change in PHOTOMETRIC.values()),
    lambda images, rows: op.affine(images, rows[:, 1:].unflatten(1, (2, 3))),  # one sampling for all geometric ones
]
_GROUP_OF = torch.tensor([*range(len(PHOTOMETRIC)), *[len(PHOTOMETRIC)] * len(GEOMETRIC), len(_GROUPS)])


def apply_operations(images: Tensor, choice: Tensor, level: Tensor) -> None:
    """Apply `OPERATIONS[choice]` to each image in place. Only geometric ones heed the level's sign."""
    apply_by_choice(images, _GROUP_OF[choice], _GROUPS, _parameters(images.shape[-1])[choice, level.long() + TOP_LEVEL])


def randaugment_(images: Tensor) -> Tensor:
    count = len(images)
    for _ in range(ROUNDS):
        choice = torch.randint(2 * len(OPERATIONS), (count,)).clamp_(max=len(OPERATIONS) - 1)  # half do nothing
        level = torch.randint(1, TOP_LEVEL + 1, (count,)) * (2 * torch.randint(2, (count,)) - 1)
        apply_operations(images, choice, level)
    return images
