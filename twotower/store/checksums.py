"""Checksums find damage and mix-ups, not attacks, so they can be as fast as the disk."""

import hashlib
import json
from pathlib import Path
from typing import Any, cast

import xxhash


def checksum(path: Path) -> str:
    """Digest a file, or the names and contents of a folder's files."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        return listing_checksum({str(file.relative_to(path)): checksum(file) for file in files})
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, cast(Any, xxhash.xxh3_128)).hexdigest()


def listing_checksum(checksums: dict[str, str]) -> str:
    """A folder's checksum, from those of its files by their paths within it."""
    lines = (f"{name} {checksums[name]}\n" for name in sorted(checksums, key=Path))
    return xxhash.xxh3_128_hexdigest("".join(lines).encode())


def digest(value: object) -> str:
    """Digest anything that JSON can spell."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
