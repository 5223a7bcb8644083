"""One picture, however it was saved, as a square of 8-bit pixels."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")


class UnreadableImage(Exception):
    pass


@dataclass(frozen=True)
class Framing:
    """Keep the central square, `crop_share` of the shorter side, and resize it to `size`."""

    size: int
    channels: int = 3
    crop_share: float = 1.0
    interpolation: str = "bicubic"

    def apply(self, image: Image.Image) -> Image.Image:
        side = min(image.size) * self.crop_share
        left, top = (image.width - side) / 2, (image.height - side) / 2
        resample = Image.Resampling[self.interpolation.upper()]
        return image.resize((self.size, self.size), resample, (left, top, left + side, top + side))


def decode(file: Path | bytes, framing: Framing) -> NDArray[np.uint8]:
    """Return (channels, size, size). Pillow refuses an image of over 179 megapixels from its header."""
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS) as image:
            needed = int(framing.size / framing.crop_share)
            image.draft(None, (needed, needed))  # a JPEG decodes several times faster at a reduced size
            ImageOps.exif_transpose(image, in_place=True)
            square = _in_srgb(framing.apply(_opaque(_eight_bit(image))), image.info.get("icc_profile"))
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage("not an image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage("too large: over 179 megapixels") from error
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error
    return _channels_first(square, framing.channels)


def reframe(pixels: NDArray[np.uint8], framing: Framing) -> NDArray[np.uint8]:
    """Frame an image that is already decoded, (channels, height, width)."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return _channels_first(framing.apply(image), framing.channels)


def _eight_bit(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float32)  # Image.convert would clip these to white
    white = 65535 if image.mode.startswith("I") else 1 if values.max() <= 1 else 255
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _color_transform(profile, image.mode) if profile and image.mode != "L" else None
    return transform.apply(image) if transform else image


@lru_cache(maxsize=16)
def _color_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(ImageCms.PyCMSError, OSError):  # viewers ignore a broken profile too
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _channels_first(image: Image.Image, channels: int) -> NDArray[np.uint8]:
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB"))).transpose(2, 0, 1)
