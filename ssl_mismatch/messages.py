"""Errors and notes that are meant for the user. The command prints the errors without a traceback."""

import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """The data, a setting or a file cannot be used. The message says what to do."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last checkpoint is intact."""


def say(text: str) -> None:
    """Print once across processes, above any progress bar."""
    from lightning.pytorch.utilities import rank_zero_only
    from tqdm import tqdm

    encoding = sys.stdout.encoding or "utf-8"  # a file's name may not fit it
    rank_zero_only(tqdm.write)(text.encode(encoding, "backslashreplace").decode(encoding))


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    if close:
        return InputError(f"There is no {kind} '{name}'. Did you mean '{by_lower_case[close[0]]}'?")
    return InputError(f"There is no {kind} '{name}'. Choose from {listed(list(by_lower_case.values()), 30)}.")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
