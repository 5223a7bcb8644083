"""Write a mismatch split as the folders that a user would have: labeled/CLASS, pool/ and test/CLASS.

    python benchmarks/write_folders.py OUTPUT --dataset cifar10 --case 4 --root DATA

A pool file's name starts with its true class, which only the benchmarks read. test/ has the known classes.
"""

from pathlib import Path

from jsonargparse import ArgumentParser
from PIL import Image

from ssl_mismatch import MismatchDataModule

parser = ArgumentParser(description=__doc__)
parser.add_argument("output")
parser.add_class_arguments(MismatchDataModule)
settings = parser.parse_args().as_dict()
output = Path(settings.pop("output"))
split = MismatchDataModule(**settings).split
parts = {"labeled": split.labeled, "pool": split.pool, "test": split.test.where(split.test.labels >= 0)}
for part, images in parts.items():
    for pixels, position in zip(images.take(slice(None)), images.positions, strict=True):
        name = images.listing.class_of[position]
        path = output / part / (f"{name}-{position}.png" if part == "pool" else f"{name}/{position}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(path)
