"""The command line of `compare`. Flags that are not its own go to every `fit`."""

import argparse
from typing import NoReturn

import ssl_mismatch
from ssl_mismatch.messages import InputError

DESCRIPTION = """Train methods x configs x seeds on the same splits, always with the floor, and tabulate them.
Finished runs are skipped and unfinished ones resumed. Flags of `fit`, such as --data.root, apply to every run.
With --output alone it tabulates the run folders that are there."""
METHODS = """names, each with any arguments of its own (CCPL:pri_weight=0,ramp_up=0.1), or one of the sets all,
ccpl_paper, ccpl_ablation, chmatch_paper, chmatch_ablation and poolmatch_ablation;
by default each config's method"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def run(command: str, arguments: list[str]) -> None:
    parser = Parser(f"lightning {command}", description=DESCRIPTION, allow_abbrev=False)
    parser.add_argument("-c", "--config", nargs="+", action="extend", default=[], help="presets or files; a table each")
    parser.add_argument("--methods", nargs="+", action="extend", default=[], help=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="by default 0 1 2")
    parser.add_argument("--output", default="comparison", help="the folder of the runs and the results")
    parser.add_argument("--workers", type=int, help="runs at a time; by default one for each GPU, or else each core")
    chosen, flags = parser.parse_known_args(arguments)
    ssl_mismatch.compare(chosen.config, chosen.methods, chosen.seeds, chosen.output, chosen.workers, flags)
