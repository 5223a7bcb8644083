"""Recognize a data set on disk: torchvision's layout, IDX files, Parquet, .npz, or class folders."""

import gzip
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_mismatch.data.cache import File
from ssl_mismatch.data.folders import list_labeled, subfolders
from ssl_mismatch.data.images import ArrayListing, FileListing, Listing
from ssl_mismatch.messages import InputError, require

TEST_NAMES = ("test", "val", "valid", "validation")
LAYOUTS = (
    "torchvision's files, IDX files, train*.parquet and test*.parquet, "
    "a .npz with x_train, y_train, x_test and y_test, or train/CLASS/ and test/CLASS/ folders"
)


class Source(NamedTuple):
    train: Listing  # images without a label join every pool
    test: Listing


def find_source(root: Path, names: Sequence[str], nested: bool = False) -> Source | None:
    """Read whichever layout `root` has. `names` are the class names of numbered labels, if known."""
    try:
        if root.is_file():
            return _npz(root, names) if root.suffix.lower() == ".npz" else None
        source = _idx(root, names) or _parquet(root, names) or _class_folders(root, nested)
        archives = sorted(root.glob("*.npz"))
        if source is None and archives:
            require(len(archives) == 1, f"{root} has several .npz files. Give one of them as the root.")
            return _npz(archives[0], names)
        return source
    except InputError:
        raise
    except (ValueError, EOFError, OSError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"The data in {root} is damaged or incomplete: {error}") from error


def array_listing(images: NDArray[Any], labels: NDArray[Any], names: Sequence[str]) -> ArrayListing:
    """Take uint8 images as (N, H, W), (N, H, W, C) or (N, C, H, W). A negative label means none."""
    require(images.dtype == np.uint8, f"Images must be uint8 (0 to 255), not {images.dtype}.")
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[3] in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    require(images.ndim == 4 and images.shape[1] in (1, 3), f"{images.shape} is no shape of gray or RGB images.")
    require(labels.size == len(images), f"There are {len(images):,} images but {labels.size:,} labels.")
    return ArrayListing(images, _class_names(labels.ravel(), names))


def _class_names(labels: NDArray[Any], names: Sequence[str]) -> NDArray[np.str_]:
    if labels.dtype.kind not in "iuf":
        return labels.astype(str)
    numbers = labels.astype(np.int64)
    if names:
        require(numbers.max(initial=0) < len(names), f"The label {numbers.max(initial=0)} is of another data set.")
    return np.where(numbers < 0, "", np.array(names)[numbers.clip(0)] if names else numbers.astype(str))


def _idx(root: Path, names: Sequence[str]) -> Source | None:
    def find(part: str, kind: str) -> Path | None:
        pattern = f"{part}-{kind}?idx?-ubyte*"
        found = [*sorted(root.glob(pattern)), *sorted(root.glob(f"MNIST/raw/{pattern}"))]
        return next((path for path in found if path.is_file()), None)

    def read(part: str, kind: str) -> NDArray[np.uint8]:
        path = find(part, kind)
        if path is None:
            raise InputError(f"{root} lacks the IDX file of {part}-{kind}.")
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            dimensions = struct.unpack(">3xB", file.read(4))[0]
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            require(math.prod(shape) < 1 << 34, f"{path} is not an IDX file of under 16 GiB.")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)

    if find("train", "images") is None:
        return None
    train, test = (array_listing(read(p, "images"), read(p, "labels"), names) for p in ("train", "t10k"))
    return Source(train, test)


def _npz(path: Path, names: Sequence[str]) -> Source:
    require(zipfile.is_zipfile(path), f"{path} is not a .npz archive.")
    with np.load(path, allow_pickle=False) as arrays:
        key_of = {key.lower(): key for key in arrays}

        def read(*keys: str) -> NDArray[Any]:
            found = [key_of[key] for key in keys if key in key_of]
            require(bool(found), f"{path} has no array '{keys[0]}'. It has {', '.join(arrays)}.")
            return arrays[found[0]]

        names = read("class_names").astype(str).tolist() if "class_names" in key_of else names
        train, test = (
            array_listing(read(f"x_{part}", f"{part}_images"), read(f"y_{part}", f"{part}_labels"), names)
            for part in ("train", "test")
        )
    return Source(train, test)


def _class_folders(root: Path, nested: bool) -> Source | None:
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    test = next((folders[name] for name in TEST_NAMES if name in folders), None)
    if "train" not in folders or test is None:
        return None
    return Source(list_labeled(folders["train"], nested), list_labeled(test, nested))


class ParquetListing(FileListing):
    """Hugging Face's layout: an image column of {bytes, path}, and class names in the schema."""

    def __init__(self, paths: Sequence[Path], names: Sequence[str]) -> None:
        import pyarrow.parquet as pq

        schema = pq.read_schema(paths[0])
        images = [column for column in ("img", "image") if column in schema.names]
        labels = [column for column in ("label", "fine_label") if column in schema.names]
        require(bool(images and labels), f"{paths[0]} needs 'image' and 'label' columns; it has {schema.names}.")
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        stored = metadata.get("info", {}).get("features", {}).get(labels[0], {}).get("names", ())
        # The schema's order decides, as some copies number the classes in their own way.
        names = stored if not names or set(stored) == set(names) else names
        self.column = images[0]
        columns = [pq.read_table(path, columns=labels[:1])[0].to_numpy() for path in paths]
        files = [File(path, row) for path, rows in zip(paths, columns, strict=True) for row in range(len(rows))]
        super().__init__(files, _class_names(np.concatenate(columns), names).tolist())

    def name(self, position: int) -> str:
        return "{}, row {}".format(*self.files[position])

    @cached_property
    def _tables(self) -> dict[Path, Any]:
        return {}

    def contents(self, files: list[File]) -> Sequence[Path | bytes]:
        import pyarrow.parquet as pq

        for path in {file.path for file in files} - self._tables.keys():
            self._tables[path] = pq.read_table(path, columns=[self.column], memory_map=True)[0]
        return [self._tables[path][row]["bytes"].as_py() or b"" for path, row in files]


def _parquet(root: Path, names: Sequence[str]) -> Source | None:
    def find(part: str) -> list[Path]:
        return sorted(root.glob(f"{part}*.parquet")) or sorted(root.glob(f"*/{part}*.parquet"))

    train, test = find("train"), next(filter(None, map(find, TEST_NAMES)), [])
    if not train:
        return None
    require(len({path.parent for path in train}) == 1, f"{root} has several Parquet sets. Give one as the root.")
    require(bool(test), f"{root} has train*.parquet but no test*.parquet.")
    return Source(ParquetListing(train + find("unlabeled"), names), ParquetListing(test, names))
