from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from ssl_mismatch.messages import InputError


class RaisingParser(ArgumentParser):
    """Reports a mistake like any other, without pages of usage above it."""

    def error(self, message: str, *_: Any) -> NoReturn:
        raise InputError(message)
