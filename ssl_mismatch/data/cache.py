"""Decode or embed each file once, into a memory-mapped cache."""

import os
import shutil
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from ssl_mismatch.data.decoding import Framing, UnreadableImage, decode
from ssl_mismatch.files import cache_folder
from ssl_mismatch.messages import require

LAYOUT_VERSION = 1  # raise it when decoding changes
PIXELS_PER_CHUNK = 32 * 224 * 224


@dataclass(frozen=True)
class Embedder:
    """A frozen network. Where one is given, embeddings are kept and pixels are not."""

    key: str  # differs whenever the embeddings would
    width: int
    embed: Callable[[NDArray[np.uint8]], NDArray[np.float32]]


class File(NamedTuple):
    """An encoded image: a whole file, or one of several in it."""

    path: Path
    member: int = 0


class Cached(NamedTuple):
    store: NDArray[Any]
    rows: NDArray[np.int64]  # for each file its row in the store, or -1
    digests: NDArray[np.int64]
    failures: dict[int, str]


class Decoded(NamedTuple):
    """A chunk of files, by their positions among all."""

    images: dict[int, NDArray[np.uint8]]
    failures: dict[int, str]


def digest(pixels: NDArray[Any]) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes()) >> 1  # fits SQLite's signed integers


def chunk_size(framing: Framing) -> int:
    return min(512, max(1, PIXELS_PER_CHUNK // framing.size**2))


def decode_chunks(contents: Sequence[Path | bytes], framing: Framing, verb: str) -> Iterator[Decoded]:
    """Decode on all cores, a chunk at a time, so that memory stays flat. `verb` labels the progress bar."""

    def attempt(positions: range) -> Decoded:
        part = Decoded({}, {})
        for position in positions:
            try:
                part.images[position] = decode(contents[position], framing)
            except UnreadableImage as error:
                part.failures[position] = str(error)
        return part

    size, workers = chunk_size(framing), min(16, os.cpu_count() or 1)
    task = max(1, size // (4 * workers))
    with ThreadPoolExecutor(workers) as threads, progress_bar(verb, len(contents)) as bar:
        for start in range(0, len(contents), size):
            positions, chunk = range(len(contents))[start : start + size], Decoded({}, {})
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                for part in threads.map(attempt, (positions[i : i + task] for i in range(0, len(positions), task))):
                    chunk.images.update(part.images)
                    chunk.failures.update(part.failures)
            yield chunk
            bar.update(len(positions))


class ImageCache:
    """Fixed-size rows in one growing file, and an index that names a row only after it is on the disk.

    An interrupted build therefore loses one chunk at most. A file whose size or times changed gets a new row.
    """

    def __init__(self, framing: Framing, embedder: Embedder | None = None) -> None:
        self.framing, self.embedder = framing, embedder
        key = repr((LAYOUT_VERSION, framing, embedder and embedder.key))
        self.folder = cache_folder() / "images" / xxhash.xxh3_64_hexdigest(key.encode())
        self.shape = (embedder.width,) if embedder else (framing.channels, framing.size, framing.size)
        self.dtype = np.dtype(np.float32 if embedder else np.uint8)
        self.row_bytes = int(np.prod(self.shape)) * self.dtype.itemsize
        self.data = self.folder / "rows.bin"

    def load(self, files: Sequence[File], read: Callable[[list[File]], Sequence[Path | bytes]]) -> Cached:
        """Look the files up. `read` gives the contents of those that have to be decoded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"), closing(sqlite3.connect(self.folder / "index.db")) as index:
            index.execute("CREATE TABLE IF NOT EXISTS images (key PRIMARY KEY, row, digest) WITHOUT ROWID")
            self.data.touch()
            index.execute("DELETE FROM images WHERE row >= ?", (self._row_count(),))
            index.commit()
            keys = [_key(file) for file in files]
            missing = np.flatnonzero(self._find(index, keys)[0] < 0).tolist()
            failed = self._add(index, [keys[i] for i in missing], read([files[i] for i in missing]))
            rows, digests = self._find(index, keys)
            shape = (self._row_count(), *self.shape)
        store = np.memmap(self.data, self.dtype, "r", shape=shape) if shape[0] else np.empty(shape, self.dtype)
        return Cached(store, rows, digests, {missing[i]: reason for i, reason in failed.items()})

    def _row_count(self) -> int:
        return self.data.stat().st_size // self.row_bytes

    def _find(self, index: sqlite3.Connection, keys: list[bytes]) -> NDArray[np.int64]:
        query = "SELECT row, digest FROM images WHERE key = ?"
        found = [index.execute(query, (key,)).fetchone() or (-1, 0) for key in keys]
        return np.array(found, dtype=np.int64).reshape(-1, 2).T

    def _add(self, index: sqlite3.Connection, keys: list[bytes], contents: Sequence[Path | bytes]) -> dict[int, str]:
        needed, free = len(keys) * self.row_bytes, shutil.disk_usage(self.folder).free
        require(
            needed <= free,
            f"Caching {len(keys):,} images needs {needed / 1e9:.2f} GB, but {cache_folder()} has "
            f"{free / 1e9:.2f} GB free. Free some space, or set SSL_MISMATCH_CACHE to another folder.",
        )
        failures: dict[int, str] = {}
        with self.data.open("rb+") as data:
            next_row = self._row_count()
            data.seek(next_row * self.row_bytes)
            for images, failed in decode_chunks(contents, self.framing, "Embedding" if self.embedder else "Decoding"):
                failures |= failed
                if images:
                    pixels = np.stack(list(images.values()))
                    data.write((self.embedder.embed(pixels) if self.embedder else pixels).tobytes())
                    data.flush()
                    os.fsync(data.fileno())
                    entries = [(keys[i], row, digest(images[i])) for row, i in enumerate(images, start=next_row)]
                    index.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", entries)
                    index.commit()
                    next_row += len(images)
        return failures


def progress_bar(verb: str, total: int) -> "tqdm[Any]":
    return tqdm(desc=verb, total=total, unit=" images", delay=2, mininterval=1, leave=False)


def _key(file: File) -> bytes:
    try:
        status = file.path.stat()
        version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:  # decoding will fail too, and report it
        version = (0, 0, 0)
    return xxhash.xxh3_128_digest(os.fsencode(file.path.absolute()) + repr((file.member, version)).encode())
