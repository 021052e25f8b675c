"""Keys and bytes, on disk or in an object store, with the one atomic operation that we need."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, from_url

from twotower.errors import TwoTowerError

# The library's default keeps trying for three minutes, which would look like a hang.
RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=20)}


class Objects:
    def __init__(self, location: str) -> None:
        self.location = location
        self.root = None if "://" in location else Path(location)
        self._remote: Any = None
        if self.root is None:
            with self._errors():
                self._remote = from_url(location, retry_config=RETRIES)

    @property
    def _store(self) -> Any:
        """Raises FileNotFoundError for a folder that nothing was written to yet."""
        return self._remote or LocalStore(Path(self.location).resolve(strict=True))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise TwoTowerError(f"{self.location}: the store failed: {cause}") from error

    def get(self, key: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return bytes(obstore.get(self._store, key).bytes())
        return None

    def download(self, key: str, target: Path) -> None:
        """Copy an object, if it exists, to a local file."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._errors(), suppress(FileNotFoundError), target.open("wb") as file:
            size, chunk = obstore.head(self._store, key)["size"], 32 << 20
            # In ranges, because the client's timeout covers a whole response.
            for start in range(0, size, chunk):
                end = min(size, start + chunk)
                file.write(obstore.get_range(self._store, key, start=start, end=end))

    def put(self, key: str, content: bytes | Path) -> None:
        with self._errors():
            self._write(key, content, overwrite=True)

    def create(self, key: str, content: bytes) -> bool:
        """Write only if the key is free. Of any number of racing writers, one gets True."""
        with self._errors(), suppress(AlreadyExistsError):
            self._write(key, content, overwrite=False)
            return True
        # A request that was retried after its answer got lost collides with itself.
        return self.get(key) == content

    def _write(self, key: str, content: bytes | Path, overwrite: bool) -> None:
        if self.root is None:
            obstore.put(self._store, key, content, mode="overwrite" if overwrite else "create")
            return
        # The bytes reach the disk before they get their name, so a power cut leaves no torn entry.
        draft = f"{key}.{uuid.uuid4().hex}.draft"
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            obstore.put(self._store, draft, content)
            sync(self.root / draft)
            obstore.rename(self._store, draft, key, overwrite=overwrite)
        finally:
            (self.root / draft).unlink(missing_ok=True)
        sync((self.root / key).parent)

    def listing(self, folder: str, after: str | None = None) -> dict[str, tuple[int, datetime]]:
        """The size and time of each object below a folder, by its name within the folder."""
        offset = after and f"{folder}/{after}"
        with self._errors(), suppress(FileNotFoundError):
            return {
                meta["path"][len(folder) + 1 :]: (meta["size"], meta["last_modified"])
                for meta in obstore.list(self._store, folder, offset=offset).collect()
                if not meta["path"].endswith(".draft")
            }
        return {}

    def folders(self, folder: str) -> list[str]:
        with self._errors(), suppress(FileNotFoundError):
            found = obstore.list_with_delimiter(self._store, folder)["common_prefixes"]
            return sorted(name.rpartition("/")[2] for name in found)
        return []

    def delete(self, key: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            obstore.delete(self._store, key)

    def delete_folder(self, folder: str) -> None:
        if self.root:
            shutil.rmtree(self.root / folder, ignore_errors=True)
        elif keys := [f"{folder}/{name}" for name in self.listing(folder)]:
            with self._errors():
                obstore.delete(self._store, keys)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
