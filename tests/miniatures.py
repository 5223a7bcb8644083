"""Tiny data sets in each one's true format on disk."""

import gzip
import hashlib
import io
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from helpers import write_images
from PIL import Image
from torchvision import datasets


def arrays(classes, per_class, size, seed=0, gray=False):
    """(N, size, size[, 3]) noise whose first pixel gives away the label."""
    labels = np.tile(np.arange(classes), per_class)
    images = np.random.default_rng(seed).integers(0, 256, (len(labels), size, size, 3), dtype=np.uint8)
    images[:, 0, 0] = labels[:, None]
    return images[..., 0] if gray else images, labels


def both(classes, size, per_class=8, gray=False):
    return {"train": arrays(classes, per_class, size, 0, gray), "test": arrays(classes, 2, size, 1, gray)}


def write_idx(root, parts, zipped=True):
    root.mkdir(parents=True)
    for prefix, (images, labels) in zip(("train", "t10k"), parts.values(), strict=True):
        for kind, array in (("images", images), ("labels", labels.astype(np.uint8))):
            contents = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            path = root / f"{prefix}-{kind}-idx{array.ndim}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(contents) if zipped else contents)


def write_parquet(root, parts, names):
    def png(image):
        Image.fromarray(image).save(contents := io.BytesIO(), "png")
        return {"bytes": contents.getvalue(), "path": None}

    root.mkdir(parents=True)
    features = {"info": {"features": {"label": {"names": list(names), "_type": "ClassLabel"}}}}
    for part, (images, labels) in parts.items():
        table = pa.table({"img": [png(image) for image in images], "label": labels})
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
        for shard, start in enumerate((0, len(labels) // 2)):
            pq.write_table(table.slice(start, len(labels) // 2), root / f"{part}-0000{shard}-of-00002.parquet")


def write_folders(root, parts, names, test_folder="test", suffix="png"):
    for folder, (images, labels) in zip(("train", test_folder), parts.values(), strict=True):
        for label, name in enumerate(names):
            write_images(root / folder / name, images[labels == label], suffix)


def write_cifar(root, parts, names, monkeypatch=None):
    """With `monkeypatch`, torchvision takes these files' checksums for the official ones."""
    kind = datasets.CIFAR10 if len(names) == 10 else datasets.CIFAR100
    folder = root / kind.base_folder
    folder.mkdir(parents=True)

    def dump(name, contents):
        (folder / name).write_bytes(pickle.dumps(contents))
        return [name, hashlib.md5((folder / name).read_bytes()).hexdigest()]

    for part, (images, labels) in parts.items():
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        contents = {"data": rows, "labels" if len(names) == 10 else "fine_labels": labels.tolist()}
        entry = dump(getattr(kind, f"{part}_list")[0][0], contents)
        if monkeypatch:
            monkeypatch.setattr(kind, f"{part}_list", [entry])
    checksum = dump(kind.meta["filename"], {kind.meta["key"]: list(names)})[1]
    if monkeypatch:
        monkeypatch.setattr(kind, "meta", kind.meta | {"md5": checksum})


def write_svhn(root, parts):
    root.mkdir(parents=True)
    for part, (images, labels) in parts.items():
        contents = {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10).astype(np.uint8)[:, None]}
        scipy.io.savemat(root / f"{part}_32x32.mat", contents)


def write_stl10(root, parts):
    folder = root / "stl10_binary"
    folder.mkdir(parents=True)
    for part, (images, labels) in (parts | {"unlabeled": arrays(7, 1, 96, 2)}).items():
        images.transpose(0, 3, 2, 1).tofile(folder / f"{part}_X.bin")
        if part != "unlabeled":
            (labels + 1).astype(np.uint8).tofile(folder / f"{part}_y.bin")


def write_imagenet(root, classes):
    names = [f"n{1440764 + 7 * number:08}" for number in range(classes)]
    write_folders(root, both(classes, 12, per_class=4), names, "val", "JPEG")
    return names
