"""The commands that are plain functions."""

import ssl_mismatch
from ssl_mismatch.cli.parser import RaisingParser
from ssl_mismatch.messages import unknown_name
from ssl_mismatch.training.hardware import keep_freed_memory

DEFAULTS = {"predict": {"output": "predictions.csv"}}


def run(command: str, arguments: list[str]) -> None:
    keep_freed_memory()
    function = getattr(ssl_mismatch, command)
    parser = RaisingParser(
        prog=f"lightning {command}", description=function.__doc__.splitlines()[0], allow_abbrev=False
    )
    names = parser.add_function_arguments(function, as_group=False)
    parser.set_defaults(DEFAULTS.get(command, {}))
    for flag in arguments:
        if flag.startswith("--") and (name := flag[2:].partition("=")[0]) not in (*names, "help"):
            raise unknown_name(f"{command} option", name, names)
    settings = parser.parse_args(arguments).as_dict()
    function(**settings)
    if command == "predict":
        print(f"Wrote {settings['output']}")
