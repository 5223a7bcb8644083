"""The checkpoint format, and reading one without trusting it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ssl_mismatch
from ssl_mismatch.messages import InputError, require

FORMAT_VERSION = 2
RECORD = "ssl_mismatch"  # the key of our part of a Lightning checkpoint
RECORD_FIELDS = ("method", "arguments", "info", "calibration", "data", "data_arguments", "trainer")


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load tensors and plain values only, after checking the file's own checksums."""
    path = Path(path)
    require(path.is_file(), f"The checkpoint {path} does not exist.")
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch.load would accept a flipped bit
    except Exception as error:  # a damaged directory raises many kinds
        raise InputError(f"{path} is damaged, or is not a checkpoint ({error}).") from error
    require(damaged is None, f"{path} is damaged: a checksum does not match.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is not a checkpoint of ssl-mismatch: it holds more than tensors and plain values."
        ) from error
    record_of(checkpoint, str(path))
    return checkpoint


def record_of(checkpoint: Any, name: str = "The file") -> dict[str, Any]:
    record = checkpoint.get(RECORD) if isinstance(checkpoint, dict) else None
    if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
        raise InputError(f"{name} is not a checkpoint of ssl-mismatch.")
    require(
        record["format"] <= FORMAT_VERSION,
        f"{name} has format {record['format']}, and this version reads up to {FORMAT_VERSION}. Upgrade ssl-mismatch.",
    )
    whole = "state_dict" in checkpoint and all(field in record for field in RECORD_FIELDS)
    require(whole, f"{name} is an incomplete checkpoint.")
    return record


def class_name(kind: type) -> str:
    """Our public classes go by their bare names, which outlast a move to another file."""
    ours = kind.__name__ in dir(ssl_mismatch) and getattr(ssl_mismatch, kind.__name__) is kind
    return kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}"


def argument_names(kind: type) -> list[str]:
    """The constructor's arguments, with those that it passes on to its parents."""
    from jsonargparse import ArgumentParser

    return ArgumentParser().add_class_arguments(kind, fail_untyped=False, as_group=False)


def arguments_for(kind: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    accepted = argument_names(kind)
    return {name: value for name, value in arguments.items() if name in accepted}


def plain(value: Any) -> Any:
    """Turn paths and NumPy values into those that load with `weights_only=True`."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, Path) else value
