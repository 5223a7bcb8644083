import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms.v2 import functional as TF

from ssl_mismatch.augment import Views, operations
from ssl_mismatch.augment.randaugment import GEOMETRIC, OPERATIONS, apply_operations, randaugment_


def photos(count, channels=3, size=32):
    """Smooth pictures of different ranges, the last of them blank."""
    torch.manual_seed(0)
    smooth = torch.nn.functional.interpolate(torch.rand(count, channels, 6, 6), size, mode="bicubic").clamp(0, 1)
    images = (20 + smooth * torch.linspace(100, 235, count).view(-1, 1, 1, 1)).to(torch.uint8)
    images[-1] = 90
    return images


def pillow(name, image, level):
    factor, strength, shift = 0.05 + 0.09 * abs(level), abs(level), int(0.03 * level * image.width)

    def affine(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return {
        "identity": lambda: image,
        "autocontrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
        "brightness": lambda: ImageEnhance.Brightness(image).enhance(factor),
        "color": lambda: ImageEnhance.Color(image).enhance(factor),
        "contrast": lambda: ImageEnhance.Contrast(image).enhance(factor),
        "sharpness": lambda: ImageEnhance.Sharpness(image).enhance(factor),
        "posterize": lambda: ImageOps.posterize(image, 4 + int(0.4 * strength)),
        "solarize": lambda: ImageOps.solarize(image, 256 - int(25.6 * strength)),
        "rotate": lambda: image.rotate(3 * level),
        "shear_x": lambda: affine(1, 0.03 * level, 0, 0, 1, 0),
        "shear_y": lambda: affine(1, 0, 0, 0.03 * level, 1, 0),
        "translate_x": lambda: affine(1, 0, shift, 0, 1, 0),
        "translate_y": lambda: affine(1, 0, 0, 0, 1, shift),
    }[name]()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_matches_pillow_at_every_level(name, channels):
    levels = [*range(-9, 0), *range(1, 10), 5]
    images = photos(len(levels), channels)
    expected = torch.stack(
        [TF.pil_to_tensor(pillow(name, TF.to_pil_image(i), level)) for i, level in zip(images, levels, strict=True)]
    )
    apply_operations(images, torch.full((len(levels),), OPERATIONS.index(name)), torch.tensor(levels).float())
    error = (images.int() - expected.int()).abs()
    if name in GEOMETRIC:  # a sample exactly between two pixels may fall either way
        assert (error > 0).float().mean((1, 2, 3)).max() <= 1 / 32
    elif name == "color":  # a luminance of exactly a half may round either way, before the blend rounds again
        assert error.max() <= 2 and (error > 1).float().mean() < 1e-3
    else:
        assert error.max() <= 1


def test_each_image_gets_its_own_operation():
    images, choice, level = photos(14), torch.arange(14), torch.full((14,), 7.0)
    alone = [images[i : i + 1].clone() for i in range(14)]
    for i, image in enumerate(alone):
        apply_operations(image, choice[i : i + 1], level[:1])
    apply_operations(images, choice, level)
    assert torch.equal(images, torch.cat(alone))


def test_color_jitter_matches_pillow():
    images, turns = photos(5), torch.tensor([-0.1, -0.03, 0.0, 0.1, 0.05])
    for image, turn, ours in zip(images, turns, operations.hue(images, turns), strict=True):
        expected = TF.pil_to_tensor(TF.adjust_hue(TF.to_pil_image(image), turn.item()))
        assert (ours.int() - expected.int()).abs().float().mean() < 2  # Pillow's HSV has 8 bits
    for name in ("Brightness", "Contrast", "Color"):
        expected = TF.pil_to_tensor(getattr(ImageEnhance, name)(TF.to_pil_image(images[3])).enhance(1.4))
        ours = getattr(operations, name.lower())(images[3:4], torch.tensor([1.4]))[0]
        assert (ours.int() - expected.int()).abs().max() <= 1
    gray = TF.pil_to_tensor(TF.to_pil_image(images[0]).convert("L"))
    assert (operations.grayscale(images)[0].int() - gray.int()).abs().max() <= 1


@pytest.mark.parametrize("flip", [False, True])
def test_weak_views_are_reflected_crops_and_digits_never_flip(flip):
    image = photos(2)[0]
    padded = np.pad(image.numpy(), ((0, 0), (4, 4), (4, 4)), "reflect")
    crops = [padded[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    possible = {crop.tobytes() for crop in crops} | {crop[..., ::-1].tobytes() for crop in crops if flip}
    assert {view.numpy().tobytes() for view in Views(flip).weak(image.repeat(2000, 1, 1, 1))} == possible


@pytest.mark.parametrize("name", ["flipped", "color"])
def test_other_views_flip_only_when_allowed(name):
    torch.manual_seed(0)
    brighter_to_the_right = torch.linspace(30, 160, 32).to(torch.uint8).expand(200, 3, 32, 32)

    def flipped_share(views):
        made = views.make(name, brighter_to_the_right).float()
        return (made[..., 0].mean((1, 2)) > made[..., -1].mean((1, 2))).float().mean()

    assert flipped_share(Views(flip=False)) == 0
    assert 0.35 < flipped_share(Views(flip=True)) < 0.65


def test_cutout_matches_a_pasted_square():
    images = photos(3)
    corners = torch.tensor([[0, 0], [5, 9], [23, 20]])
    for image, (top, left), ours in zip(images, corners.tolist(), operations.cutout(images, corners, 16), strict=True):
        expected = TF.to_pil_image(image)
        expected.paste((127,) * 3, (left, top, left + 16, top + 16))
        assert torch.equal(ours, TF.pil_to_tensor(expected))


def test_randaugment_leaves_about_a_third_alone():
    images = photos(2)[:1].repeat(2000, 1, 1, 1)
    untouched = (randaugment_(images.clone()) == images).flatten(1).all(1).float().mean()
    assert 0.26 < untouched < 0.37  # (1/2 + 1/28)² and a few operations too weak to show


@pytest.mark.parametrize(("share", "low", "high"), [(0, 0, 0), (0.5, 0.4, 0.6), (1, 1, 1)])
def test_labeled_views_are_strong_in_the_stated_share(share, low, high):
    torch.manual_seed(0)
    views = Views().labeled(torch.full((400, 3, 16, 16), 200, dtype=torch.uint8), share)
    assert low <= (views == 127).flatten(1).any(1).float().mean() <= high


@pytest.mark.parametrize("name", ["weak", "strong", "color", "flipped"])
def test_views_leave_their_input_alone(name):
    images = photos(16)
    Views().make(name, images)
    assert torch.equal(images, photos(16))
