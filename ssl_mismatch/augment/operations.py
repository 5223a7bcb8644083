"""Pillow's operations for a batch of uint8 images, (N, C, H, W), with one parameter for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

GRAY = 127


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def _blend(plain: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(plain, images.float(), _per_image(factor)).clamp_(0, 255).to(torch.uint8)


def _luminance(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images.float()
    red, green, blue = images.float().split(1, dim=1)
    return (0.299 * red + 0.587 * green + 0.114 * blue).round_()


def grayscale(images: Tensor) -> Tensor:
    return _luminance(images).to(torch.uint8).expand_as(images)


def autocontrast(images: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return ((images - low * (high > low)) * torch.where(high > low, 255 / (high - low), 1)).to(torch.uint8)


def equalize(images: Tensor) -> Tensor:
    return TF.equalize(images)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * _per_image(factor)).clamp_(0, 255).to(torch.uint8)


def color(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(_luminance(images), images, factor)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(_luminance(images).mean((2, 3), keepdim=True).round_(), images, factor)


def sharpness(images: Tensor, factor: Tensor) -> Tensor:
    smooth = images.float()
    rows = smooth[..., :-2, :] + smooth[..., 1:-1, :] + smooth[..., 2:, :]
    neighborhood = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth[..., 1:-1, 1:-1] = ((neighborhood + 4 * smooth[..., 1:-1, 1:-1]) / 13).round_()
    return _blend(smooth, images, factor)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    return images & _per_image(256 - 2 ** (8 - bits)).to(torch.uint8)


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    above = images > _per_image(threshold - 1).to(torch.uint8)
    return images ^ above.view(torch.uint8).mul_(255)  # `where` is twenty times as slow on bytes


def hue(images: Tensor, turn: Tensor) -> Tensor:
    """Turn the hue by a share of the full circle."""
    if images.shape[1] == 1:
        return images
    values = images.float()
    red, green, blue = values.split(1, dim=1)
    high = values.amax(1, keepdim=True)
    chroma = high - values.amin(1, keepdim=True)
    towards = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sector = torch.where(high == red, green - blue, towards) / chroma.clamp(min=1) + 6 * _per_image(turn)
    phase = torch.cat([sector + 5, sector + 3, sector + 1], dim=1) % 6
    return (high - chroma * torch.minimum(phase, 4 - phase).clamp_(0, 1)).round_().to(torch.uint8)


def affine(images: Tensor, matrices: Tensor, mode: str = "nearest", padding: str = "zeros") -> Tensor:
    """`matrices`, (N, 2, 3), map each output point to its source, with the image spanning -1 to 1."""
    size = images.shape[-1]
    centers = (torch.arange(size, device=images.device) * 2 + 1) / size - 1
    across, down, shift = matrices[:, None, None].unbind(-1)
    grid = (across * centers[:, None] + shift) + down * centers[:, None, None]
    return F.grid_sample(images.float(), grid, mode, padding, align_corners=False).round_().to(torch.uint8)


def shift_and_flip(images: Tensor, shifts: Tensor, mirrored: Tensor, reach: int) -> Tensor:
    """Shift by `shifts`, (2, N) from -reach to reach, with reflected borders, and mirror some.

    A row that goes on as its own reflection holds every shift of the image and of its mirror image. So each
    output row is one plain copy, which is several times as fast as picking pixels.
    """
    count, channels, size, _ = images.shape
    backwards = images.flip(3)
    strips = torch.cat([backwards[..., -reach - 1 : -1], images, backwards[..., 1:], images[..., 1 : reach + 1]], dim=3)
    rows = size - 1 - (size - 1 - (torch.arange(size, device=images.device) + shifts[0, :, None, None]).abs()).abs()
    planes = torch.arange(count * channels, device=images.device).view(count, channels, 1)
    starts = (planes * size + rows) * strips.shape[3] + (reach + shifts[1] + (size - 1) * mirrored)[:, None, None]
    return strips.flatten().unfold(0, size, 1).index_select(0, starts.flatten()).view(images.shape)


def cutout(images: Tensor, corners: Tensor, side: int) -> Tensor:
    """Fill a square with gray. `corners`, (N, 2), holds its top row and left column."""
    offsets = torch.arange(images.shape[-1], device=images.device) - corners[:, :, None]
    rows, columns = ((offsets >= 0) & (offsets < side)).view(torch.uint8).unbind(1)
    inside = rows[:, None, :, None] * columns[:, None, None, :]
    return (images * (1 - inside)).add_(inside, alpha=GRAY)
