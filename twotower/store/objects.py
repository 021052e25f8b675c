"""Keys and bytes, on disk or in an object store, with the one atomic operation that we need."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from obstore.exceptions import BaseError

from twotower.errors import TwoTowerError


class ObjectInfo(NamedTuple):
    size: int
    modified: datetime


Listing = dict[str, ObjectInfo]


class Objects(ABC):
    root: Path | None = None
    """The store's folder, if it is on disk."""

    def __init__(self, location: str) -> None:
        self.location = location

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise TwoTowerError(f"{self.location}: the store failed: {cause}") from error

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, content: bytes | Path) -> None:
        """The object appears whole or not at all."""

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write only if the key is free. Of any number of racing writers, one gets True."""

    @abstractmethod
    def listing(self, folder: str, after: str = "") -> Listing:
        """Each object below a folder, by its name within the folder."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...
