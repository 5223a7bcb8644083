"""The views against Pillow, and queues and thresholds as the classes grow."""

import random
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image
from torchvision import transforms

import ssl_mismatch
from ssl_mismatch.augment import Views
from timing import median_seconds


def _sheared(*matrix):
    return lambda image: image.transform(image.size, Image.AFFINE, matrix)


# The same 14 operations at their middle level.
PILLOW_OPERATIONS = [
    ImageOps.autocontrast,
    ImageOps.equalize,
    *(
        lambda image, kind=kind: kind(image).enhance(0.5)
        for kind in (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)
    ),
    partial(ImageOps.posterize, bits=6),
    ImageOps.solarize,
    lambda image: image.rotate(15),
    _sheared(1, 0.15, 0, 0, 1, 0),
    _sheared(1, 0, 0, 0.15, 1, 0),
    _sheared(1, 0, 4, 0, 1, 0),
    _sheared(1, 0, 0, 0, 1, 4),
    lambda image: image,
]


def pillow_views(images, size):
    """As FixMatch's ports do it, up to a batch of bytes. Their conversion to floats is left out."""
    weak = transforms.Compose(
        [transforms.RandomHorizontalFlip(), transforms.RandomCrop(size, size // 8, padding_mode="reflect")]
    )

    def strong(image):
        image = weak(image)
        for operation in random.choices(PILLOW_OPERATIONS, k=2):
            image = operation(image) if random.random() < 0.5 else image
        left, top = random.randrange(size), random.randrange(size)
        ImageDraw.Draw(image).rectangle((left, top, left + size // 2, top + size // 2), (127, 127, 127))
        return image

    return [np.stack([np.asarray(view(image)) for image in images]) for view in (weak, strong)]


def views():
    """On one thread each, as Pillow could use a worker for every core too."""
    threads, photo = torch.get_num_threads(), Image.fromarray(load_sample_image("china.jpg"))
    torch.set_num_threads(1)
    for size, count in ((32, 448), (32, 50), (224, 64)):
        images = [photo.resize((size, size), box=(n % 200, 0, n % 200 + 400, 400)) for n in range(count)]
        batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()
        ours = median_seconds(lambda batch=batch: (Views().weak(batch), Views().strong(batch)), 15)
        pillow = median_seconds(partial(pillow_views, images, size), 7)
        yield {"size": size, "batch": count, "microseconds": 1e6 * ours / count, "pillow": 1e6 * pillow / count}
    torch.set_num_threads(threads)


def state():
    """Milliseconds and PyTorch calls for one read and update with 448 images. A loop would add calls."""
    for classes in (6, 100, 1000):
        probabilities, indices = torch.randn(448, classes).mul(5).softmax(1), torch.arange(448)
        queue, embeddings = ssl_mismatch.PrototypeQueueCallback(classes, 32, 50), torch.randn(448, 32)
        steps = {
            "prototype queues": lambda q=queue, e=embeddings, p=probabilities: (q.update(e, p.argmax(1)), q.summary())
        }
        for name, policy in {
            "CHMatch's threshold": ssl_mismatch.PercentileThreshold(),
            "FlexMatch's thresholds": ssl_mismatch.CurriculumThreshold(classes, 50_000),
            "FreeMatch's thresholds": ssl_mismatch.SelfAdaptiveThreshold(classes),
        }.items():
            rule = ssl_mismatch.AdaptiveThresholdCallback(policy)
            steps[name] = lambda rule=rule, p=probabilities, i=indices: (rule.mask(p), rule.update(p, i))
        for name, step in steps.items():
            with CallCounter() as counter:
                step()
            yield {
                "part": name,
                "classes": classes,
                "milliseconds": 1e3 * median_seconds(step, 20),
                "calls": counter.calls,
            }


class CallCounter(torch.overrides.TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        return function(*args, **kwargs or {})
