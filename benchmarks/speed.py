"""Time each interface beside its peer or its limit, and write results/speed_PART.csv. Use an idle machine.

pip install --no-deps --target PEER semilearn==0.3.2
python benchmarks/speed.py --peer PEER              # every part
python benchmarks/speed.py steps views              # some
"""

import argparse

import records
from timing import commands, parts, peer, steps

from ssl_mismatch.training.hardware import keep_freed_memory

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
PARTS = {
    "peer": lambda: peer.rows(options.peer),
    "steps": steps.rows,
    "views": parts.views,
    "state": parts.state,
    "files": commands.files,
    "start": commands.start,
}
parser.add_argument("parts", nargs="*", help=" ".join(PARTS))
parser.add_argument("--peer", help="the folder that holds semilearn")
options = parser.parse_args()
keep_freed_memory()
for part in options.parts or PARTS:
    rows = []
    for row in PARTS[part]():
        print(part, row, flush=True)
        rows.append(row)
        records.write(f"speed_{part}", rows)
