"""The bytes behind an image column's paths and URLs."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from itertools import islice
from urllib.request import urlopen

from twotower.store.folder import Folder

MAX_BYTES = 32 << 20
TIMEOUT_SECONDS = 20
CONCURRENT_FETCHES = 16


def image_folder(catalog_path: str | None) -> str:
    """Where relative image paths start: at the catalogue, above any pattern in its path."""
    fixed = (catalog_path or "").split("*")[0].split("{")[0]
    return fixed.rpartition("/")[0]


def fetch_all(locations: Iterable[str], base: str) -> Iterator[list[bytes | None]]:
    """A few files at a time, in order. A relative path starts at `base`."""
    remaining = iter(locations)
    with ThreadPoolExecutor(CONCURRENT_FETCHES) as pool:
        while some := list(islice(remaining, CONCURRENT_FETCHES)):
            yield list(pool.map(lambda location: _fetch(location, base), some))


def fingerprint(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _fetch(location: str, base: str) -> bytes | None:
    """None if it is missing, unreadable or too large."""
    location = location.strip().removeprefix("file://")
    file = Folder(location if "://" in location or location[:1] == "/" else f"{base}/{location}")
    try:
        if location.lower().startswith(("http://", "https://")):
            stream = urlopen(location.replace(" ", "%20"), timeout=TIMEOUT_SECONDS)
        else:
            stream = file.filesystem.open_input_file(file.path)
        with stream:
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError, HTTPException):
        return None
    return content if len(content) <= MAX_BYTES else None
