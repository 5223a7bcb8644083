"""The publishers' own files, which torchvision downloads and this module finds."""

import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from ssl_mismatch.data.sources import Source, array_listing
from ssl_mismatch.messages import InputError

Reader = Callable[[Path, Sequence[str]], Source | None]


def download(torchvision_name: str, root: Path) -> None:
    from torchvision import datasets

    root.mkdir(parents=True, exist_ok=True)
    dataset = getattr(datasets, torchvision_name)
    calls = [{"split": "train"}, {"split": "test"}] if torchvision_name == "SVHN" else [{}]
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(15)  # torchvision sets none, and would wait forever behind a firewall
    try:
        with FileLock(root / "download.lock"):
            for arguments in calls:
                dataset(root, download=True, **arguments)
    except (OSError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(
            f"Could not download {torchvision_name} ({reason}). Check the connection, or point --data.root "
            "at a copy on disk. digits_case1.yaml needs no download."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)


def read_digits(root: Path, names: Sequence[str]) -> Source:
    """scikit-learn's 8 x 8 digits. Every third image of a class is a test image."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = (digits.images * (255 / 16)).round().astype(np.uint8), digits.target
    rank_in_class = (labels[:, None] == np.arange(10)).cumsum(0)[np.arange(len(labels)), labels]
    test = rank_in_class % 3 == 0
    return Source(*(array_listing(images[part], labels[part], names) for part in (~test, test)))


def read_cifar(root: Path, names: Sequence[str]) -> Source | None:
    """These files are pickles. torchvision checks their MD5 sums before it loads them."""
    folder = "cifar-10-batches-py" if len(names) == 10 else "cifar-100-python"
    root = root.parent if root.name == folder else root
    if not (root / folder).is_dir():
        return None
    from torchvision.datasets import CIFAR10, CIFAR100

    try:
        parts = [(CIFAR10 if len(names) == 10 else CIFAR100)(root, train=train) for train in (True, False)]
    except RuntimeError as error:
        raise InputError(
            f"{root / folder} does not match the official checksums, so it was not opened. "
            "Delete it to download it again."
        ) from error
    return Source(*(array_listing(part.data, np.array(part.targets), names) for part in parts))


def read_svhn(root: Path, names: Sequence[str]) -> Source | None:
    paths = [root / f"{part}_32x32.mat" for part in ("train", "test")]
    if not all(path.is_file() for path in paths):
        return None
    from scipy.io import loadmat

    try:
        parts = [loadmat(path, variable_names=("X", "y")) for path in paths]
        # The files call the digit 0 "10".
        return Source(*(array_listing(part["X"].transpose(3, 0, 1, 2), part["y"] % 10, names) for part in parts))
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise InputError(f"The SVHN files in {root} are damaged ({error}). Delete them and retry.") from error


def read_stl10(root: Path, names: Sequence[str]) -> Source | None:
    folder = root / "stl10_binary" if (root / "stl10_binary").is_dir() else root
    if not (folder / "train_X.bin").is_file():
        return None

    def images(part: str) -> np.typing.NDArray[np.uint8]:
        columns_first = np.memmap(folder / f"{part}_X.bin", np.uint8, "r").reshape(-1, 3, 96, 96)
        return columns_first.transpose(0, 1, 3, 2)

    def labels(part: str) -> np.typing.NDArray[np.int64]:
        return np.fromfile(folder / f"{part}_y.bin", np.uint8).astype(np.int64) - 1

    try:
        train = np.concatenate([images("train"), images("unlabeled")])
        train_labels = np.concatenate([labels("train"), np.full(len(images("unlabeled")), -1)])
        return Source(array_listing(train, train_labels, names), array_listing(images("test"), labels("test"), names))
    except (OSError, ValueError) as error:
        raise InputError(f"The STL-10 files in {folder} are damaged or incomplete ({error}).") from error
