"""The practitioner's job with the defaults, on folders from write_folders.py. Run it on an idle machine.

    python benchmarks/own_images.py FOLDERS NAME

It scores the model and a linear probe. If the cache, FOLDERS/cache, does not exist yet, it also times a first
and a second `lightning fit`, and the bare decoding and forward passes of a sample before and after them.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import records
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ssl_mismatch import FolderDataModule, Method
from ssl_mismatch.networks.backbones import DEFAULT_PRETRAINED
from ssl_mismatch.networks.embedding import make_embedder
from ssl_mismatch.networks.network import AUTOCAST_DTYPES
from ssl_mismatch.training.hardware import fastest_precision, keep_freed_memory

DTYPE = AUTOCAST_DTYPES.get(fastest_precision("cpu"))
BARE_SAMPLE = 500
BATCH = 8  # the fastest on a CPU


def timed_fit(folders, run):
    parts = [f"--data.{key}={folders / name}" for key, name in (("labeled",) * 2, ("unlabeled", "pool"), ("test",) * 2)]
    command = [sys.executable, "-m", "ssl_mismatch", "fit", "--config=folders.yaml", *parts]
    start = time.perf_counter()
    subprocess.run([*command, f"--trainer.default_root_dir={folders / run}"], check=True)
    return time.perf_counter() - start


def bare_seconds_per_image(paths):
    """Pillow and timm alone, with the same precision, batch and allocator."""
    keep_freed_memory()
    encoder = timm.create_model(DEFAULT_PRETRAINED, pretrained=True, num_classes=0, img_size=224).eval()
    for part in (paths[:BATCH], paths):  # the first pass warms up
        start = time.perf_counter()
        for first in range(0, len(part), BATCH):
            images = [
                np.asarray(Image.open(path).convert("RGB").resize((224, 224))) for path in part[first : first + BATCH]
            ]
            with torch.inference_mode(), torch.autocast("cpu", DTYPE, enabled=DTYPE is not None):
                encoder(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    return (time.perf_counter() - start) / len(paths)


def embedded(folders):
    """The first run's model, and its split from the cache."""
    os.environ["SSL_MISMATCH_CACHE"] = str(folders / "cache")
    model = Method.load_from_checkpoint(folders / "first/checkpoints/last.ckpt")
    data = FolderDataModule(folders / "labeled", folders / "pool", test=folders / "test")
    data.serve(model.network.framing, make_embedder(model.network, torch.device("cpu"), DTYPE))
    return model, data.split


def true_classes(pool):
    return np.array([Path(pool.name(index)).name.rpartition("-")[0] for index in range(len(pool))])


def keep(table, row):
    records.write(table, [*(old for old in records.read(table) if old["data"] != row["data"]), row])
    print(row)


def time_the_job(folders, name):
    paths = sorted(folders.glob("*/**/*.png"))
    sample = paths[:: max(1, len(paths) // BARE_SAMPLE)]
    before = bare_seconds_per_image(sample)
    seconds = {f"{run}_seconds": timed_fit(folders, run) for run in ("first", "second")}
    bare = len(paths) * (before + bare_seconds_per_image(sample)) / 2
    keep("own_images_time", {"data": name, "images": len(paths), "bare_seconds": bare} | seconds)


def main(folders, name):
    os.environ["SSL_MISMATCH_CACHE"] = str(folders / "cache")
    if not (folders / "cache").exists():
        time_the_job(folders, name)
    elif not (folders / "first").exists():
        timed_fit(folders, "first")

    model, split = embedded(folders)
    labeled, pool, test = (images.take(slice(None)) for images in (split.labeled, split.pool, split.test))
    unknown = ~np.isin(true_classes(split.pool), split.class_names)
    scores, threshold = model.predict(pool).unknown_score.numpy(), model.evaluation.calibration.threshold
    probe = LogisticRegression(C=10, max_iter=1000).fit(F.normalize(labeled), split.labeled.labels)
    row = {
        "data": name,
        "accuracy": json.loads((folders / "first/summary.json").read_text())["test_accuracy"],
        "probe_accuracy": probe.score(F.normalize(test), split.test.labels),
        "pool_auroc": roc_auc_score(unknown, scores),
        "probe_pool_auroc": roc_auc_score(unknown, -probe.decision_function(F.normalize(pool)).max(1)),
        "known_kept": (model.predict(test).unknown_score <= threshold).double().mean().item(),
        "unknown_flagged": float((scores[unknown] > threshold).mean()),
    }
    keep("own_images", row)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
