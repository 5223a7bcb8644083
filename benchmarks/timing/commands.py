"""Whole commands from start to end, against the least that their job takes."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from timing import LIGHTNING, median_seconds, wall_seconds

BACKBONE = "resnet18.a1_in1k"  # a quick network, behind which no overhead can hide
LIBRARIES = {"predict": "torch, lightning, timm", "audit": "torch, lightning, timm, matplotlib.figure, sklearn.cluster"}


def write_photos(folder, count, sources):
    """500 x 375 JPEG crops of scikit-learn's two photos."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(count)
    for number in range(count):
        photo, top, left = sources[number % len(sources)], random.integers(52), random.integers(140)
        Image.fromarray(photo[top : top + 375, left : left + 500]).save(folder / f"{number}.jpg", quality=90)


def files():
    photos = load_sample_images().images
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def cold(*command):
            return wall_seconds(command, env=os.environ | {"SSL_MISMATCH_CACHE": tempfile.mkdtemp(dir=folder)})

        for number, photo in enumerate(photos):
            write_photos(folder / f"labeled/{number}", 5, [photo])
        fit = ["fit", "--config=folders.yaml", f"--data.labeled={folder}/labeled", f"--model.backbone={BACKBONE}"]
        cold(*LIGHTNING, *fit, "--trainer.max_steps=10", f"--trainer.default_root_dir={folder}/run")
        for count, repeats in ((10, 3), (10_000, 1)):
            write_photos(pool := folder / str(count), count, photos)
            commands = {
                "predict": [f"--ckpt_path={folder}/run/checkpoints/last.ckpt", f"--images={pool}"],
                "audit": [f"--labeled={folder}/labeled", f"--unlabeled={pool}", f"--backbone={BACKBONE}"],
            }

            def best(*command, repeats=repeats):
                return min(cold(*command) for _ in range(repeats))

            bare = best(sys.executable, Path(__file__).with_name("bare_photos.py"), BACKBONE, pool)
            for command, flags in commands.items():
                seconds = best(*LIGHTNING, command, *flags, f"--output={folder}/{command}")
                imports = best(sys.executable, "-c", f"import {LIBRARIES[command]}")
                yield {"command": command, "photos": count, "seconds": seconds, "bare": bare, "imports": imports}


def start():
    for command, needs in {
        "--help": "sys",
        "list": "yaml",
        "compare --help": "argparse",
        "fit --help": "lightning",
    }.items():
        jobs = {"seconds": [*LIGHTNING, *command.split()], "imports": [sys.executable, "-c", f"import {needs}"]}
        yield {"command": command, "needs": needs} | {
            name: median_seconds(partial(wall_seconds, job), 3) for name, job in jobs.items()
        }
