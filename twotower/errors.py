"""Errors that users are meant to read. Each says where, what was found and the way out."""

from collections.abc import Iterator
from contextlib import contextmanager


class TwoTowerError(Exception):
    """The base of every error that twotower raises on purpose."""

    exit_status = 1


class InputError(TwoTowerError):
    """Bad usage, config, input or request. Trying again cannot help."""

    exit_status = 2


class RefusedError(TwoTowerError):
    """The gate refused a version."""

    exit_status = 3

    def __init__(self, message: str, version: str) -> None:
        super().__init__(message)
        self.version = version


class DamagedError(TwoTowerError):
    """Files in the store are missing, changed, or do not belong together."""


class MissingVersionError(InputError):
    """The store has no sealed version of that name."""


class TooNewError(TwoTowerError):
    """A version is in a format that only a later twotower reads."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, from the {extra} extra.\n"
            f'In a clone of twotower, run: pip install ".[{extra}]"'
        ) from error
