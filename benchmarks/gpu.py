"""Everything that needs a GPU, meant to fit into ten minutes of an H100. If it is cut short, start it again.

    python benchmarks/gpu.py --root CIFAR10 --peer PEER

It times FixMatch's step beside semilearn's best case, and runs cifar10_case4.yaml at full length for the floor,
FixMatch, CCPL and PoolMatch, side by side. It writes results/speed_gpu.csv and results/cifar10_case4_gpu.csv.
"""

import argparse
import sys
from pathlib import Path

import records
import torch
from timing import peer

from ssl_mismatch import compare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--root", required=True)
    parser.add_argument("--peer", required=True, help="the folder that holds semilearn; see speed.py")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU.")

    if not records.read("speed_gpu"):
        seconds = {
            "semilearn, --amp --workers 5": peer.theirs(options.peer, "FixMatch", 100, "--amp", "--workers=5"),
            "without compiling": peer.ours("FixMatch", 300, "--trainer.compile=false"),
            "compiled, as in a long run": peer.ours("FixMatch", 1000, "--trainer.compile=true"),
        }
        device = torch.cuda.get_device_name()
        records.write("speed_gpu", [{"row": row, "seconds": value, "device": device} for row, value in seconds.items()])

    output, flags = options.work / "cifar10_case4_gpu", ["--data.root", options.root, "--trainer.logger=false"]
    runs = compare("cifar10_case4.yaml", ["FixMatch", "CCPL", "PoolMatch"], [0], output, workers=4, flags=flags)
    records.write_runs(output, runs)
