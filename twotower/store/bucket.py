"""A store behind an object-store URL."""

import os
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError
from obstore.store import from_url

from twotower.errors import InputError, TwoTowerError
from twotower.store.objects import Listing, ObjectInfo, Objects

# The library's default keeps trying for three minutes, which would look like a hang.
RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=20)}
_first_process = cache(os.getpid)


class Bucket(Objects):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        try:
            with self._errors():
                self._client = from_url(location, retry_config=RETRIES)
        except TwoTowerError as error:  # nothing was sent yet, so the URL or a setting is wrong
            raise InputError(str(error)) from None

    @property
    def _store(self) -> Any:
        if _first_process() != os.getpid():  # obstore would wait for ever on threads that are gone
            raise TwoTowerError(
                f"{self.location}: this process was forked from one that had used an object store, "
                "and cannot reach it.\nOpen the Retriever only after the fork (in gunicorn, with "
                "no --preload), or pin its version."
            )
        return self._client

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
            obstore.put(self._store, key, content)

    def create(self, key: str, content: bytes) -> bool:
        with self._errors(), suppress(AlreadyExistsError):
            obstore.put(self._store, key, content, mode="create")
            return True
        # A request that was retried after its answer got lost collides with itself.
        return self.get(key) == content

    def listing(self, folder: str, after: str = "") -> Listing:
        offset = f"{folder}/{after}" if after else None
        with self._errors():
            return {
                meta["path"][len(folder) + 1 :]: ObjectInfo(meta["size"], meta["last_modified"])
                for meta in obstore.list(self._store, folder, offset=offset).collect()
            }

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            found = obstore.list_with_delimiter(self._store, folder)["common_prefixes"]
            return sorted(name.rpartition("/")[2] for name in found)

    def delete(self, key: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            obstore.delete(self._store, key)

    def delete_folder(self, folder: str) -> None:
        if keys := [f"{folder}/{name}" for name in self.listing(folder)]:
            with self._errors():
                obstore.delete(self._store, keys)
