"""Images before they are read (`Listing`) and after (`ImageSet`)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ssl_mismatch.data.cache import Cached, Embedder, File, ImageCache, chunk_size, digest, progress_bar
from ssl_mismatch.data.decoding import Framing, decode, reframe

Indices = NDArray[np.int64]

# Labels of images that belong to no known class.
UNKNOWN_SEEN = -1  # of a class that the pool holds
UNKNOWN_UNSEEN = -2  # of a class that training never met
NO_LABEL = -3  # the truth is not known


class Listing(ABC):
    """What a source holds, known without decoding it. An image without a label has the class name ""."""

    def __init__(self, class_of: Sequence[str] | NDArray[np.str_]) -> None:
        self.class_of = np.asarray(class_of, dtype=str)

    def __len__(self) -> int:
        return len(self.class_of)

    @abstractmethod
    def name(self, position: int) -> str: ...

    @abstractmethod
    def picture(self, position: int, framing: Framing) -> NDArray[np.uint8]: ...

    @abstractmethod
    def _read(self, positions: Indices, framing: Framing, embedder: Embedder | None) -> Cached: ...

    def load(
        self, positions: Indices, labels: Indices, framing: Framing, embedder: Embedder | None = None
    ) -> "ImageSet":
        store, rows, digests, failures = self._read(positions, framing, embedder)
        skipped = {self.name(positions[i]): reason for i, reason in failures.items()}
        return ImageSet(store, rows, labels, digests, self, positions, skipped).where(rows >= 0)


class ArrayListing(Listing):
    def __init__(self, pixels: NDArray[np.uint8], class_of: NDArray[np.str_]) -> None:
        """`pixels` is (images, channels, height, width)."""
        super().__init__(class_of)
        self.pixels = pixels

    def name(self, position: int) -> str:
        return f"image {position}"

    def picture(self, position: int, framing: Framing) -> NDArray[np.uint8]:
        image = self.pixels[position]
        fits = image.shape == (framing.channels, framing.size, framing.size) and framing.crop_share == 1
        return image if fits else reframe(image, framing)

    def _read(self, positions: Indices, framing: Framing, embedder: Embedder | None) -> Cached:
        shape = (embedder.width,) if embedder else (framing.channels, framing.size, framing.size)
        store = np.empty((len(positions), *shape), np.float32 if embedder else np.uint8)
        digests = np.empty(len(positions), np.int64)
        step = chunk_size(framing)
        with progress_bar("Embedding" if embedder else "Reading", len(positions)) as bar:
            for start in range(0, len(positions), step):
                pixels = np.stack([self.picture(i, framing) for i in positions[start : start + step]])
                store[start : start + step] = embedder.embed(pixels) if embedder else pixels
                digests[start : start + step] = [digest(image) for image in pixels]
                bar.update(len(pixels))
        return Cached(store, np.arange(len(positions)), digests, {})


class FileListing(Listing):
    def __init__(self, files: Sequence[File], class_of: Sequence[str]) -> None:
        super().__init__(class_of)
        self.files = files

    def name(self, position: int) -> str:
        return str(self.files[position].path)

    def contents(self, files: list[File]) -> Sequence[Path | bytes]:
        return [file.path for file in files]

    def picture(self, position: int, framing: Framing) -> NDArray[np.uint8]:
        return decode(self.contents([self.files[position]])[0], framing)

    def _read(self, positions: Indices, framing: Framing, embedder: Embedder | None) -> Cached:
        return ImageCache(framing, embedder).load([self.files[i] for i in positions], self.contents)


@dataclass(frozen=True)
class ImageSet:
    """Rows of a store, which holds uint8 (channels, size, size) images or their embeddings."""

    store: NDArray[Any]
    rows: Indices
    labels: Indices
    digests: Indices  # of each image's pixels
    listing: Listing
    positions: Indices  # in the listing
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable files, with the reason

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices | slice) -> Tensor:
        return torch.from_numpy(np.asarray(self.store[self.rows[indices]]))

    def chunks(self, size: int = 2048) -> Iterator[Self]:
        """The set in order, a part at a time, so that a pass over it need not hold it all in memory."""
        for start in range(0, len(self), size):
            yield self.where(np.arange(start, min(len(self), start + size)))

    def name(self, index: int) -> str:
        return self.listing.name(self.positions[index])

    def thumbnail(self, index: int, size: int) -> NDArray[np.uint8]:
        return self.listing.picture(self.positions[index], Framing(size))

    def where(self, keep: NDArray[np.bool_] | Indices) -> Self:
        return replace(
            self,
            rows=self.rows[keep],
            labels=self.labels[keep],
            digests=self.digests[keep],
            positions=self.positions[keep],
        )
