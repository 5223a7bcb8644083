"""The least that classifying photos takes: python bare_photos.py BACKBONE FOLDER..."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from ssl_mismatch.training.hardware import fastest_precision, keep_freed_memory


def decode(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224)))


keep_freed_memory()
name, *folders = sys.argv[1:]
network = timm.create_model(name, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
paths = [path for folder in folders for path in Path(folder).rglob("*.jpg")]
reduced = torch.autocast("cpu", torch.bfloat16, enabled=fastest_precision("cpu") != "32-true")
with ThreadPoolExecutor(torch.get_num_threads()) as threads, torch.inference_mode(), reduced:
    for start in range(0, len(paths), 32):
        for batch in torch.from_numpy(np.stack(list(threads.map(decode, paths[start : start + 32])))).split(8):
            network(batch.permute(0, 3, 1, 2) / 255)
