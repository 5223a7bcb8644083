"""The commands that are plain functions."""

from itertools import count
from pathlib import Path

import ssl_mismatch
from ssl_mismatch.cli.parser import RaisingParser
from ssl_mismatch.messages import unknown_name
from ssl_mismatch.training.hardware import keep_freed_memory


def run(command: str, arguments: list[str]) -> None:
    keep_freed_memory()
    function = getattr(ssl_mismatch, command)
    parser = RaisingParser(
        prog=f"lightning {command}", description=function.__doc__.splitlines()[0], allow_abbrev=False
    )
    names = parser.add_function_arguments(function, as_group=False)
    for flag in arguments:
        if flag.startswith("--") and (name := flag[2:].partition("=")[0]) not in (*names, "help"):
            raise unknown_name(f"{command} option", name, names)
    settings = parser.parse_args(arguments).as_dict()
    if command == "predict" and settings["output"] is None and Path(settings["images"]).is_dir():
        files = (Path(f"predictions-{number}.csv" if number > 1 else "predictions.csv") for number in count(1))
        settings["output"] = next(file for file in files if not file.exists())
    function(**settings)
