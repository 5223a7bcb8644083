"""FixMatch on WRN-28-2 with 64 + 448 images, beside semilearn, in one run. Use an idle machine.

    python benchmarks/speed.py --root CIFAR10 --peer "env PYTHONPATH=PEER python time_semilearn.py"

The peer's command must print a JSON line with seconds_per_step. Ours is that figure of summary.json.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import records

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--root", required=True)
parser.add_argument("--peer", required=True)
options = parser.parse_args()


def ours(precision):
    flags = "--config cifar10_case4.yaml --model FixMatch --data.batch_size 64 --data.unlabeled_ratio 7 "
    flags += "--data.pool_per_class 500 --data.validation_per_class 0 --trainer.max_steps 13 --floor false"
    with tempfile.TemporaryDirectory() as folder:
        flags += f" --trainer.precision {precision} --trainer.default_root_dir {folder} --trainer.logger false"
        command = [sys.executable, "-m", "ssl_mismatch", "fit", *flags.split(), "--data.root", options.root]
        subprocess.run(command, check=True)
        return json.loads(Path(folder, "summary.json").read_text())["seconds_per_step"]


peer = json.loads(subprocess.check_output(shlex.split(options.peer)).splitlines()[-1])["seconds_per_step"]
seconds = {"semilearn 0.3.2": peer, "ssl-mismatch, float32": ours("32-true"), "ssl-mismatch, default": ours("auto")}
records.write("speed", [{"row": row, "seconds_per_step": s, "speed_up": peer / s} for row, s in seconds.items()])
