"""Time and peak memory of the folder job at 20,000 and 200,000 pool images. Linux only.

    python benchmarks/scale.py FOLDERS WORK

The pools are shifted copies of the images in FOLDERS/pool (from write_folders.py). The backbone is a cheap
one, so that the library's own costs show. "Pixels" is the cache of methods that need views.
"""

import os
import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path

import records
from PIL import Image, ImageChops

folders, work = map(Path, sys.argv[1:])
BACKBONE = {"backbone": "resnet18.a1_in1k", "input_size": 32}


def write_pool(pool, size):
    originals = [Image.open(path).copy() for path in sorted((folders / "pool").iterdir())]
    copies = (ImageChops.offset(image, shift, 0) for shift in count() for image in originals)
    for number, image in enumerate(islice(copies, size)):
        (pool / str(number // 5000)).mkdir(parents=True, exist_ok=True)
        image.save(pool / str(number // 5000) / f"{number}.jpg")


def measure(arguments, cache):
    """Seconds, and the peak of the memory that the process owns. Pages of mapped files are the system's to drop."""
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"SSL_MISMATCH_CACHE": str(cache)}
    process = subprocess.Popen([sys.executable, "-m", "ssl_mismatch", *arguments], env=environment)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()
        peak = max(peak, int(status[0]) if status else 0)
        time.sleep(0.1)
    assert process.returncode == 0
    return {"seconds": time.perf_counter() - start, "peak_mb": peak / 1024}


rows = []
for size in (20_000, 200_000):
    here = work / str(size)
    if not (here / "pool").exists():
        write_pool(here / "pool", size)
    paths = {"labeled": folders / "labeled", "unlabeled": here / "pool"}
    fit = [
        "fit",
        "--config=folders.yaml",
        "--model=Supervised",
        *(f"--data.{key}={path}" for key, path in paths.items()),
    ]
    pixels = ["--model=FixMatch", "--model.backbone=small_cnn", "--data.image_size=32", "--trainer.max_steps=100"]
    jobs = {
        "audit, empty cache": [
            "audit",
            *(f"--{k}={v}" for k, v in (paths | BACKBONE).items()),
            f"--output={here}/audit",
        ],
        "fit, cached embeddings": [*fit, *(f"--model.{key}={value}" for key, value in BACKBONE.items())],
        "fit on pixels, empty cache": [*fit, *pixels],
    }
    for number, (job, arguments) in enumerate(jobs.items()):
        folder = [f"--trainer.default_root_dir={here}/run{number}"] if arguments[0] == "fit" else []
        rows.append({"job": job, "pool": size} | measure([*arguments, *folder], here / "cache"))
records.write("scale", rows)
