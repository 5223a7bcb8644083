"""One self-contained HTML page, and the same pictures for W&B."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ssl_mismatch.data.decoding import UnreadableImage
from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.files import write_text

THUMBNAIL_SIZE = 96
GALLERY_SIZE = 12


class Thumbnail(NamedTuple):
    image: Image.Image
    caption: str
    source: str


@dataclass
class Section:
    title: str
    text: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    table: list[list[str]] = field(default_factory=list)  # the first row is the header
    galleries: dict[str, list[Thumbnail]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # to runs' own pages


@dataclass
class Page:
    title: str
    answer: list[str]  # the first sentence is the headline
    sections: list[Section]

    def write(self, path: Path) -> None:
        templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
        templates.filters.update(svg=_svg, jpeg=_jpeg)
        write_text(path, templates.get_template("page.html").render(page=self))

    def send_to(self, run: Any) -> None:
        import wandb

        media: dict[str, Any] = {}
        for section in self.sections:
            for name, figure in section.figures.items():
                media[f"report/{name}"] = wandb.Image(Image.open(io.BytesIO(_render(figure, "png"))))
            for name, gallery in section.galleries.items():
                media[f"report/{name}"] = [wandb.Image(image, caption=caption) for image, caption, _ in gallery]
        run.log(media)


def thumbnails(images: ImageSet, captions: dict[int, str]) -> list[Thumbnail]:
    gallery = []
    for index, caption in captions.items():
        try:
            pixels = images.thumbnail(index, THUMBNAIL_SIZE)
        except UnreadableImage:  # it was moved while the job ran
            continue
        gallery.append(Thumbnail(Image.fromarray(np.moveaxis(pixels, 0, 2)), caption, images.name(index)))
    return gallery


def skipped_section(skipped: dict[str, str], notes: tuple[str, ...]) -> list[Section]:
    rows = [[name, reason] for name, reason in list(skipped.items())[:50]]
    count = [f"{len(skipped):,} file(s) could not be read; skipped.json lists them all."] if skipped else []
    section = Section("Left out", " ".join([*notes, *count]), table=[["file", "reason"], *rows] if rows else [])
    return [section] if skipped or notes else []


def _render(figure: Figure, kind: str) -> bytes:
    contents = io.BytesIO()
    # Text stays text in the SVG, so the browser's fonts draw the scripts that Matplotlib's lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(contents, format=kind, dpi=150)
    return contents.getvalue()


def _svg(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(_render(figure, 'svg')).decode()}"


def _jpeg(image: Image.Image) -> str:
    contents = io.BytesIO()
    image.save(contents, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(contents.getvalue()).decode()}"
