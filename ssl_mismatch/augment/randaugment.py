"""RandAugment as OpenMatch, T2T, CCSSL and SSB use it: two of 14 operations, each applied half of the time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ssl_mismatch.augment import operations as op
from ssl_mismatch.devices import send

ROUNDS = 2

# Each takes images and their levels, from 1 to 9.
PHOTOMETRIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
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


def apply_to_some(
    images: Tensor, chosen: Tensor, operation: Callable[[Tensor, Tensor], Tensor], parameters: Tensor
) -> None:
    """Change the chosen images in place. `chosen` and `parameters` are on the host, so the device never waits."""
    indices = chosen.nonzero().squeeze(1)
    if len(indices):
        parameters = send(parameters[indices], images.device)
        indices = send(indices, images.device)
        images.index_copy_(0, indices, operation(images.index_select(0, indices), parameters))


def geometric_matrices(kind: Tensor, level: Tensor, size: int) -> Tensor:
    """One matrix an image, for the operation `GEOMETRIC[kind]` at a level from -9 to 9."""
    rotate, shear_x, shear_y, translate_x, translate_y = (level * (kind == i) for i in range(len(GEOMETRIC)))
    angle = torch.deg2rad(3 * rotate)
    shift_x, shift_y = (2 * (0.03 * size * amount).trunc() / size for amount in (translate_x, translate_y))
    # Shears keep the top left corner in place, as Pillow's do.
    top = [angle.cos(), 0.03 * shear_x - angle.sin(), 0.03 * shear_x + shift_x]
    bottom = [0.03 * shear_y + angle.sin(), angle.cos(), 0.03 * shear_y + shift_y]
    return torch.stack([*top, *bottom], dim=1).view(-1, 2, 3)


def apply_operations(images: Tensor, choice: Tensor, level: Tensor) -> None:
    """Apply `OPERATIONS[choice]` to each image in place. Only geometric ones heed the level's sign."""
    strength = level.abs()
    for number, operation in enumerate(PHOTOMETRIC.values()):
        apply_to_some(images, choice == number, operation, strength)
    kind = choice - len(PHOTOMETRIC)
    geometric = (kind >= 0) & (kind < len(GEOMETRIC))
    apply_to_some(images, geometric, op.affine, geometric_matrices(kind, level, images.shape[-1]))


def randaugment_(images: Tensor) -> Tensor:
    count = len(images)
    for _ in range(ROUNDS):
        choice = torch.randint(2 * len(OPERATIONS), (count,))  # the upper half does nothing
        level = torch.randint(1, 10, (count,)) * (2.0 * torch.randint(2, (count,)) - 1)
        apply_operations(images, choice, level)
    return images
