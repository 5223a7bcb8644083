"""Classes that the user names."""

import pkgutil
from collections.abc import Collection
from typing import Any

import ssl_mismatch
from ssl_mismatch import methods
from ssl_mismatch.messages import InputError, require, unknown_name
from ssl_mismatch.methods.base import Method


def find_method(name: str) -> type[Method]:
    return find_class(name, Method, "method", methods.__all__)


def find_class(name: Any, base: type, kind: str, ours: Collection[str]) -> Any:
    """One of ours by its bare name, or the user's by its class path."""
    name = str(name)
    if name in ours:
        return getattr(ssl_mismatch, name)
    if "." not in name:
        raise unknown_name(kind, name, ours)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Could not import the {kind} {name}: {error}") from error
    require(isinstance(found, type) and issubclass(found, base), f"{name} is not a subclass of {base.__name__}.")
    return found
