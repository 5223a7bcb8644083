"""Users' files as they really are, and the cache."""

import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import toy_images, write_class_folders, write_images
from PIL import Image, ImageCms

from ssl_mismatch import FolderDataModule, InputError
from ssl_mismatch.data import cache
from ssl_mismatch.data.decoding import Framing, UnreadableImage, decode
from ssl_mismatch.data.folders import list_labeled, list_unlabeled


def picture(width=120, height=90):
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    return Image.fromarray((255 * np.stack([x, y, (1 - x) * y**2], axis=2)).astype(np.uint8))


def save_rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def save_16_bit(image, path):
    Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(path)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
WAYS_TO_SAVE = {
    **dict.fromkeys(["a.JPG", "a.webp", "a.tiff", "a.bmp", "a.gif", "größe 猫.png"], Image.Image.save),
    "palette.png": lambda image, path: image.quantize(method=Image.Quantize.MEDIANCUT).save(path),
    "alpha.png": lambda image, path: image.convert("RGBA").save(path),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path),
    "profile.jpg": lambda image, path: image.save(path, icc_profile=SRGB),
    "broken profile.png": lambda image, path: image.save(path, icc_profile=b"nonsense"),
    "wrong suffix.png": lambda image, path: image.save(path, "jpeg"),
    "large.jpg": lambda image, path: picture(4000, 3000).save(path),
    "animated.gif": lambda image, path: image.save(path, save_all=True, append_images=[image.rotate(90)]),
    **dict.fromkeys(["rotated.jpg", "rotated.png", "rotated.tif", "rotated.webp"], save_rotated),
    **dict.fromkeys(["gray 16.png", "gray 16.tif"], save_16_bit),
    "gray float.tif": lambda image, path: Image.fromarray(np.asarray(image, np.float32) / 255).save(path),
    "gray alpha.png": lambda image, path: image.convert("LA").save(path),
}


@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_a_picture_is_the_same_however_it_was_saved(name):
    image = picture().convert("L") if name.startswith("gray") else picture()
    image.convert("RGB").save("plain.png")
    WAYS_TO_SAVE[name](image, name)
    plain, other = (decode(Path(path), Framing(32)).astype(int) for path in ("plain.png", name))
    assert np.abs(plain - other).mean() < 2.5


def test_transparency_is_white_and_any_shape_is_cropped_to_its_center():
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save("clear.png")
    assert (decode(Path("clear.png"), Framing(8)) == 255).all()
    wide = Image.new("L", (300, 17))
    wide.paste(200, (130, 0, 170, 17))
    wide.save("wide.png")
    assert (decode(Path("wide.png"), Framing(8)) == 200).all()


def test_an_absurd_image_is_refused_from_its_header():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0))
    with pytest.raises(UnreadableImage, match="too large"):
        decode(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""), Framing(8))


def test_messy_folders(capsys):
    write_class_folders("labeled", {"red": 4, "green": 7, "blue": 11})
    write_class_folders("test", {"red": 2, "yellow": 3}, seed=1).joinpath("red").rename("test/RED")
    write_images("pool/2024/june", toy_images("red", 3, seed=2), "JPEG")
    write_images("pool", toy_images("noise", 2))
    for clutter in ("labeled/.ipynb_checkpoints", "labeled/__MACOSX", "pool/.thumbnails"):
        write_images(clutter, toy_images("white", 1))
    for clutter in ("labeled/red/._0.png", "labeled/red/Thumbs.db", "pool/.DS_Store", "pool/notes.txt"):
        Path(clutter).write_text("not an image")
    Path("labeled/empty").mkdir()
    Path("pool/loop").symlink_to(Path("pool").absolute())
    Path("pool/gone.png").symlink_to("gone.png")
    picture().save("pool/cut.jpg")
    Path("pool/cut.jpg").write_bytes(Path("pool/cut.jpg").read_bytes()[:900])

    split = FolderDataModule("labeled", "pool", test="test").split
    assert (split.class_names, split.counts(split.labeled)) == (("blue", "green", "red"), [11, 7, 4])
    assert split.test.labels.tolist() == [2, 2, -1, -1, -1]
    assert len(split.pool) == 5
    assert sorted(Path(name).name for name in split.skipped) == ["cut.jpg", "gone.png", "notes.txt"]
    assert "notes.txt: not an image" in capsys.readouterr().out


def test_an_image_that_training_sees_is_not_tested(capsys):
    write_class_folders("labeled", {"red": 3, "green": 3})
    write_class_folders("test", {"red": 2, "green": 2}, seed=1)
    write_images("pool", toy_images("noise", 2))
    Image.open("labeled/red/0.png").save("test/red/leak.bmp")
    shutil.copy("test/green/0.png", "pool/seen.png")
    split = FolderDataModule("labeled", "pool", test="test").split
    assert (len(split.labeled), len(split.test), len(split.pool)) == (6, 4, 2)
    output = capsys.readouterr().out
    assert "leak.bmp" in output and "seen.png" in output
    with pytest.raises(InputError, match="no usable test image"):
        _ = FolderDataModule("labeled", test="labeled").split


def test_a_share_of_the_labels_can_be_held_out():
    write_class_folders("labeled", {"red": 10, "green": 5})
    split = FolderDataModule("labeled", test_share=0.2).split
    assert (split.counts(split.labeled), split.counts(split.test)) == ([4, 8], [1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nred/0.png,red\nred/1.png,red\ngreen/0.png,green\n",
        "\ufeffMine\r\n\r\nid;Class;File Name\r\n1;green;green\\0.png\r\n;;\r\n2; red ;red/0.png\r\n3;red;red/1.png",
        'image\tlabel\tnote\nred/0.png\tred\t"a,b"\nred/1.png\tred.\ngreen/0.png\tgreen\nred/0.png\tred\nred/2.png\t\n',
    ],
)
def test_a_csv_file_gives_what_the_folders_give(text):
    write_class_folders("labeled", {"red": 2, "green": 1})
    expected = FolderDataModule("labeled").split.fingerprint()
    Path("labeled/labels.csv").write_text(text)
    assert FolderDataModule("labeled/labels.csv").split.fingerprint() == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"red/0.png,red\n", "needs a header row"),
        (b"path,label,class\nred/0.png,a,b\n", "columns 'label' and 'class'"),
        (b"path,label\nred/0.png,red\nred/0.png,green\n", "line 3: red/0.png is labeled both"),
        (b"path,label\nelsewhere/0.png,red\n", "relative to the CSV file's folder"),
        (b"path,label\nred/0.png,red\nmissing.png,green\n", "No labeled image of green"),
        (b'path,label\nred/0.png,"red\nred/1.png,green\n', "quote"),
        ("path,label\nred/0.png,rosé\n".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_an_ambiguous_csv_file_names_the_cause(contents, message):
    write_class_folders("labeled", {"red": 2})
    Path("labeled/labels.csv").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        _ = FolderDataModule("labeled/labels.csv").split


def test_classes_sort_naturally_and_match_across_unicode_forms():
    for name in ("10", "2", "B", "a", "caf\u00e9", "cafe\u0301"):
        write_images(Path("labeled", name), toy_images("red", 1))
    assert FolderDataModule("labeled").class_names == ("2", "10", "a", "B", "café")
    write_images("labeled/A", toy_images("green", 1))
    with pytest.raises(InputError, match="folders 'A' and 'a'"):
        list_labeled(Path("labeled"))
    with pytest.raises(InputError, match="no class folders"):
        list_labeled(Path("labeled/a"))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that were decoded, in chunks of two."""
    names = []

    def watched(path, framing):
        names.append(path.name)
        return decode(path, framing)

    monkeypatch.setattr(cache, "decode", watched)
    monkeypatch.setattr(cache, "chunk_size", lambda framing: 2)
    return names


def load(folder, embedder=None):
    listing = list_unlabeled(Path(folder))
    positions = np.arange(len(listing))
    return listing.load(positions, positions, Framing(16), embedder)


def pixels(images):
    return images.take(slice(None)).permute(0, 2, 3, 1).numpy()


def test_the_cache_decodes_once_and_notices_a_changed_file(decoded):
    images = toy_images("noise", 5)
    write_images("pool", images, "bmp")
    assert isinstance(load("pool").store, np.memmap)
    decoded.clear()
    before = Path("pool/3.bmp").stat()
    images[3] = 7
    Image.fromarray(images[3]).save("pool/3.bmp")
    os.utime("pool/3.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date
    assert (pixels(load("pool")) == images).all()
    assert decoded == ["3.bmp"]


def test_an_interrupted_build_goes_on_where_it_stopped(decoded):
    images, calls = toy_images("noise", 7), []
    write_images("pool", images)

    def embed(batch):
        calls.append(len(batch))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return batch[:, :, 0, 0].astype(np.float32)

    embedder = cache.Embedder("corner", 3, embed)
    with pytest.raises(KeyboardInterrupt):
        load("pool", embedder)
    (rows,) = Path("cache").rglob("rows.bin")
    rows.write_bytes(rows.read_bytes() + b"torn")
    decoded.clear()
    assert (load("pool", embedder).take(slice(None)).numpy() == images[:, 0, 0]).all()
    assert sorted(decoded) == ["4.png", "5.png", "6.png"]
    assert rows.stat().st_size == 7 * 3 * 4  # embeddings, and no pixels


def test_a_cache_that_lost_rows_is_rebuilt(decoded):
    images = toy_images("noise", 4)
    write_images("pool", images)
    load("pool")
    (rows,) = Path("cache").rglob("rows.bin")
    rows.write_bytes(rows.read_bytes()[:1000])
    assert (pixels(load("pool")) == images).all()


def test_free_disk_is_checked_first(decoded, monkeypatch):
    write_images("pool", toy_images("noise", 4))
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match="SSL_MISMATCH_CACHE"):
        load("pool")
    assert decoded == []
