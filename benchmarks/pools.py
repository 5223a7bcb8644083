"""Is PoolMatch ever worse than the floor? Five kinds of pool, even and uneven labels, from scratch and pretrained.

    python benchmarks/pools.py scratch frozen --data DIR

DIR holds mnist/ and cifar10/. It writes results/pools_scratch.csv and results/pools_frozen.csv.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import records
import yaml
from PIL import Image

from ssl_mismatch import MismatchDataModule, compare

DINOV2 = {"backbone": "vit_small_patch14_dinov2.lvd142m", "input_size": 112}
ROUTES = {
    "scratch": ("mnist", {"extends": "mnist_case1.yaml"}),
    "frozen": ("cifar10", {"extends": "cifar10_case1.yaml", "model": DINOV2, "trainer": {"max_steps": 1000}}),
}
LABELS = {"even": [4] * 6, "uneven": [25, 2, 10, 2, 4, 4]}
NOISE_IMAGES, KNOWN_IMAGES = 2000, 100


def pools(roles):
    known, unknown = list(roles.known), list(roles.unknown)
    # From 3,000 images down to 30, with known and unknown classes in turn.
    order = [name for pair in zip(known, unknown, strict=False) for name in pair] + known[len(unknown) :]
    tail = dict(zip(order, np.geomspace(3000, 30, len(order)).round().astype(int).tolist(), strict=True))
    return {
        "all_unknown": {"shared": [], "unknown": unknown},
        "pure_noise": {"shared": [], "unknown": ["noise"], "pool_per_class": NOISE_IMAGES - 100},
        "one_shared": {"shared": known[-1:], "unknown": unknown},
        "all_shared": {"shared": known, "unknown": []},
        "long_tailed": {"shared": known, "unknown": unknown, "pool_per_class": tail},
    }


def write_noise_set(data, folder):
    """Class folders with some training images and all test images of the known classes, and a class of noise."""
    train, test = data.split.labeled, data.split.test
    for part, images in {"train": train, "test": test.where(test.labels >= 0)}.items():
        for number, (pixels, label) in enumerate(zip(images.take(slice(None)), images.labels, strict=True)):
            save(pixels.numpy(), folder / part / data.class_names[label] / f"{number}.png")
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (NOISE_IMAGES, *pixels.shape), np.uint8)):
        save(noise, folder / f"train/noise/{number}.png")


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.moveaxis(pixels, 0, 2).squeeze()).save(path)


def write_configs(route, root, work):
    dataset, base = ROUTES[route]
    data = MismatchDataModule(dataset, case=1, root=root / dataset, labels_per_class=KNOWN_IMAGES, pool_per_class=1)
    noise = work / f"{dataset}_with_noise"
    if not (noise / f"train/noise/{NOISE_IMAGES - 1}.png").exists():
        write_noise_set(data, noise)
    for (pool, settings), (labels, counts) in product(pools(data.roles).items(), LABELS.items()):
        known = {"known": list(data.class_names), "labels_per_class": dict(zip(data.class_names, counts, strict=True))}
        source = {"root": str(data.root), "validation_per_class": 50}
        if pool == "pure_noise":
            source |= {"dataset": "custom", "case": None, "root": str(noise.absolute())}
            source |= {"image_size": data.spec.image_size, "flip": data.flip}
        path = work / f"{route}_{pool}_{labels}.yaml"
        path.write_text(yaml.safe_dump(base | {"data": source | known | settings}))
        yield path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("routes", nargs="+", choices=ROUTES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    for route in options.routes:
        configs = list(write_configs(route, options.data, options.work))
        flags = [*records.BARE, "--trainer.val_check_interval=5000"]
        output = options.work / f"pools_{route}"
        records.write_runs(output, compare(configs, "PoolMatch", options.seeds, output, flags=flags))
