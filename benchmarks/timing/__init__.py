"""The parts of speed.py. Pixels are random, except in photos: they do not change the time."""

import statistics
import subprocess
import sys
import time

import numpy as np

LIGHTNING = [sys.executable, "-m", "ssl_mismatch"]


def median_seconds(function, repeats):
    function()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def wall_seconds(command, **arguments):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **arguments)
    return time.perf_counter() - start


def random_data(folder, size=32, channels=3, per_class=200):
    """The settings of a MismatchDataModule with six known classes."""
    pixels = np.random.default_rng(0).integers(0, 256, (6 * per_class, size, size, channels), dtype=np.uint8)
    labels = np.arange(len(pixels)) % 6
    np.savez(f"{folder}/random.npz", x_train=pixels, y_train=labels, x_test=pixels[:12], y_test=labels[:12])
    return {"root": f"{folder}/random.npz", "labels_per_class": per_class // 4, "validation_per_class": 2}
