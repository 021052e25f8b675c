"""A store in a folder. Plain file calls, because obstore neither syncs nor survives a fork."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from twotower.store.objects import Listing, ObjectInfo, Objects

# Stores, workdirs and exports hold users' histories. So accounts outside the owner's group get no
# access, whatever the umask allows; the umask still decides for the group.
PRIVATE_FILE, PRIVATE_FOLDER = 0o660, 0o770


class Disk(Objects):
    root: Path

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.root = Path(location)

    def get(self, key: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def put(self, key: str, content: bytes | Path) -> None:
        with self._errors():
            self._write(self.root / key, content, os.replace)

    def create(self, key: str, content: bytes) -> bool:
        with self._errors(), suppress(FileExistsError):
            self._write(self.root / key, content, os.link)
            return True
        return False

    def _write(self, file: Path, content: bytes | Path, name: Callable[[Path, Path], None]) -> None:
        """The bytes reach the disk before they get their name, so a power cut tears nothing."""
        draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}.draft")
        make_private_folder(file.parent)
        try:
            draft.touch(PRIVATE_FILE)
            if isinstance(content, Path):
                shutil.copyfile(content, draft)
            else:
                draft.write_bytes(content)
            sync(draft)
            name(draft, file)
        finally:
            draft.unlink(missing_ok=True)
        sync(file.parent)

    def listing(self, folder: str, after: str = "") -> Listing:
        top, found = str(self.root / folder), {}
        with self._errors():
            for parent, _, files in os.walk(top, onerror=_unless_gone):
                for name in (f"{parent}/{file}"[len(top) + 1 :] for file in files):
                    if name > after and not name.endswith(".draft"):
                        with suppress(FileNotFoundError):
                            stat = Path(top, name).stat()
                            modified = datetime.fromtimestamp(stat.st_mtime, UTC)
                            found[name] = ObjectInfo(stat.st_size, modified)
        return found

    def folders(self, folder: str) -> list[str]:
        with self._errors(), suppress(FileNotFoundError):
            return sorted(path.name for path in (self.root / folder).iterdir() if path.is_dir())
        return []

    def delete(self, key: str) -> None:
        with self._errors():
            (self.root / key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)


def _unless_gone(error: OSError) -> None:
    """os.walk ignores errors, so a log that we may not read would look empty."""
    if not isinstance(error, FileNotFoundError):
        raise error


def make_private_folder(folder: Path) -> None:
    """Create it and any missing parents. A folder that exists stays as its owner made it."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
