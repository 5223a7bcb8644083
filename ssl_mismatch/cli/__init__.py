"""`lightning`, `ssl-mismatch` and `python -m ssl_mismatch`. Each command imports only what it needs."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from ssl_mismatch import __version__
from ssl_mismatch.messages import InputError, TrainingError, unknown_name

COMMANDS = {
    "fit": ("ssl_mismatch.cli.training:run", "train a method, test it, and write a run folder"),
    "validate": ("ssl_mismatch.cli.training:run", "score a checkpoint on its validation images"),
    "test": ("ssl_mismatch.cli.training:run", "score a checkpoint on its test images"),
    "compare": ("ssl_mismatch.cli.compare_arguments:run", "train methods on the same splits, and tabulate them"),
    "audit": ("ssl_mismatch.cli.workflows:run", "find out what a pool holds, before any training"),
    "predict": ("ssl_mismatch.cli.workflows:run", "classify an image or a folder, and flag unknown images"),
    "export": ("ssl_mismatch.cli.workflows:run", "write a checkpoint as one ONNX file"),
    "list": ("ssl_mismatch.cli.listing:run", "list the methods, presets and backbones"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        _dispatch(arguments)
    except (InputError, TrainingError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _dispatch(arguments: list[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in COMMANDS:
        sys.path.append(str(Path.cwd()))  # for the user's own classes; a console script does not look there
        pkgutil.resolve_name(COMMANDS[command][0])(command, arguments[1:])
    elif command in ("-h", "--help"):
        lines = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items())
        print(f"usage: lightning COMMAND [--help]\n\n{lines}\n\nTry: lightning fit --config digits_case1.yaml")
    elif command == "--version":
        print(f"ssl-mismatch {__version__}")
    else:
        # lightning-sdk names its cloud client `lightning` too, and installing us replaced it.
        scripts = entry_points(group="console_scripts", name="lightning")
        cloud_client = next((script for script in scripts if script.module.startswith("lightning_sdk")), None)
        if cloud_client is None:
            raise unknown_name("command", command, COMMANDS)
        cloud_client.load()()
