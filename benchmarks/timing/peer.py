"""Seconds a step of the command against semilearn: WRN-28-2, 64 labeled images, and the method's usual pool ratio."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import LIGHTNING, random_data, wall_seconds

RATIOS = dict.fromkeys(["FixMatch", "FlexMatch", "FreeMatch", "SoftMatch", "CoMatch"], 7)
RATIOS |= dict.fromkeys(["PseudoLabel", "PiModel", "MeanTeacher", "VAT", "MixMatch"], 1)
WARM_UP = 3  # on both sides


def theirs(folder, method, steps, *flags):
    timer = [sys.executable, Path(__file__).with_name("time_semilearn.py"), f"--method={method.lower()}"]
    command = [*timer, f"--ratio={RATIOS[method]}", f"--steps={steps}", *flags]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
    return json.loads(output.splitlines()[-1])["seconds_per_step"]


def ours(method, steps, *flags):
    with tempfile.TemporaryDirectory() as folder:
        data = random_data(folder) | {"batch_size": 64, "unlabeled_ratio": RATIOS[method]}
        run = {"max_steps": WARM_UP + steps, "default_root_dir": f"{folder}/run", "val_check_interval": 10**6}
        run |= {"logger": "false", "enable_report": "false"}
        flags += (*(f"--data.{key}={data[key]}" for key in data), *(f"--trainer.{key}={run[key]}" for key in run))
        wall_seconds([*LIGHTNING, "fit", f"--model={method}", "--floor=false", *flags])
        return json.loads(Path(folder, "run/summary.json").read_text())["seconds_per_step"]


def rows(folder):
    for method, ratio in RATIOS.items():
        core = method in ("FixMatch", "FlexMatch")
        row = {"method": method, "pool": 64 * ratio, "peer": theirs(folder, method, 4), "default": ours(method, 10)}
        if core:
            row["peer_with_allocator"] = theirs(folder, method, 4, "--allocator")
            row["float32"] = ours(method, 10, "--trainer.precision=32-true")
        yield row
