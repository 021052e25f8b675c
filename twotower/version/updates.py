"""Updates: what has changed since the versions were built. They lie beside those, and hold for all.

    log/updates/0000000042.json    an update: the whole state that it left, as names of parts
    updates/0000000042-ID          an Arrow table that never changes, named for its first update

An update is the create-only write of the next number, so a reader sees all of it or none. Since
each has the whole state, readers need only the last, and its writer deletes what came before.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import BaseModel, ValidationError

from twotower.errors import DamagedError, TooNewError, TwoTowerError
from twotower.store import cache
from twotower.store.bucket import Bucket
from twotower.store.log import UPDATES
from twotower.store.objects import ObjectInfo, Objects

FORMAT = 1
LOG, PARTS = f"log/{UPDATES}", "updates"
ENTRIES_KEPT = 16
UNDOABLE = 24
"""How many of the newest updates can be taken back."""
Result = TypeVar("Result")


class Part(BaseModel, frozen=True):
    name: str
    checksum: str
    rows: int
    last_update: int = 0
    last_time: int = 0
    """For changes and events: the highest `update` and `time` among its rows."""


class Applied(BaseModel, frozen=True):
    """An update that brought changes or events."""

    number: int
    at: datetime
    by: str
    items: int
    """How many items it changed."""
    events: int
    forced: bool = False


class Derived(BaseModel, frozen=True):
    """What one version's towers make of the changes and the events."""

    embedded: Part
    """`ITEM_VECTORS` of the new, edited and relisted items, from the item tower."""
    restored: Part
    """Changes that give new and relisted items their earlier values, which the index lacks."""
    moved: Part
    """`ITEM_VECTORS` of the items whose popularity or place the events have moved."""
    fitted: Part
    """The same items' vectors for users' queries, if enough users have come: `updates.fitting`."""
    revision: int
    """The `Update.revision` that this was derived from."""


class _AnyFormat(BaseModel, frozen=True):
    format: int = FORMAT


class Update(_AnyFormat, frozen=True):
    """The default is the state of a store that has had none."""

    number: int = 0
    revision: int = 0
    """The last update that added changes or events, or took some back."""
    changes: list[Part] = []
    """Tables of `version.changes`, oldest first."""
    events: list[Part] = []
    """Tables of `version.new_events`, oldest first."""
    files: Part | None = None
    """The input files that updates have read, and the live version has not."""
    night_as_of: int = 0
    """The live as-of when `files` were read. Earlier events in them may be in that night alone."""
    overtaken_before: int = 0
    """A live catalogue has overtaken the files of changes that were written before this time."""
    derived: dict[str, Derived] = {}
    """By version: the live one, and the one that is about to be or was just before."""
    applied: list[Applied] = []
    """Those that can still be taken back, oldest first."""
    undone: dict[int, int] = {}
    """The updates that were last taken back, each with the number of the update that did it."""

    def but(self, **changes: object) -> "Update":
        return self.model_copy(update=changes)

    def is_derived_for(self, version: str) -> bool:
        derived = self.derived.get(version)
        return derived.revision == self.revision if derived else not (self.changes or self.events)

    @property
    def last_undo(self) -> int:
        return max(self.undone.values(), default=0)

    @property
    def parts(self) -> list[Part]:
        derived = [
            p for d in self.derived.values() for p in (d.embedded, d.restored, d.moved, d.fitted)
        ]
        return [*self.changes, *self.events, *filter(None, [self.files]), *derived]


def _entry(number: int) -> str:
    return f"{number:010d}.json"


class Updates:
    """Reads and writes a store's updates. One thread at a time may use it."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._last = Update()
        self._last_info: ObjectInfo | None = None
        self._tables: dict[str, pa.Table] = {}
        self._unwritten: dict[str, pa.Buffer] = {}

    def head(self) -> Update:
        """The last update. While there is no new one, this is one listing of a few names."""
        while True:
            number, info = max(self._entries().items(), default=(0, None))
            # A number can come again once the entries were deleted, so the file's time counts too.
            if (number, info) == (self._last.number, self._last_info):
                return self._last
            if update := self._read_entry(number) if number else Update():
                self._last, self._last_info = update, info
                return update
            if number == self._last_number():
                raise self._damaged(f"{LOG}/{_entry(number)}")

    def read(self, use: Callable[[Update], Result]) -> Result:
        """Call `use` with the last update, and again if a newer one deletes its parts meanwhile."""
        while True:
            head = self.head()
            try:
                return use(head)
            except DamagedError:
                if self.head() == head:
                    raise
            finally:
                self._keep_only(self._last.parts)

    def table(self, part: Part) -> pa.Table:
        """Verified once, and mapped, so it outlives its file."""
        if part.name not in self._tables:
            content = self._content(part)
            if content is None or xxhash.xxh3_128_hexdigest(content) != part.checksum:
                self._drop_copies(lambda name: name == part.name)
                raise self._damaged(f"{PARTS}/{part.name}")
            self._tables[part.name] = pa.ipc.open_file(content).read_all()
        return self._tables[part.name]

    def joined(self, parts: Sequence[Part], schema: pa.Schema) -> pa.Table:
        return pa.concat_tables([schema.empty_table(), *map(self.table, parts)])

    def new_part(self, number: int, table: pa.Table) -> Part:
        """A part for the update of that number. It stays in memory until `append`."""
        table, sink = table.combine_chunks(), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        name, content = f"{number:010d}-{uuid.uuid4().hex[:12]}", sink.getvalue()
        self._tables[name], self._unwritten[name] = table, content
        last = {
            f"last_{column}": pc.max(table[column]).as_py() or 0
            for column in {"update", "time"} & {*table.column_names}
        }
        checksum = xxhash.xxh3_128_hexdigest(content)
        return Part(name=name, checksum=checksum, rows=len(table), **last)

    def append(self, update: Update, is_current: Callable[[], bool] = lambda: True) -> bool:
        """Write the successor of the last update. False means: read again, and decide anew.

        `is_current` is asked at the last moment whether the update's other premises still hold.
        """
        try:
            for part in update.parts:
                if (content := self._unwritten.pop(part.name, None)) is not None:
                    self._objects.put(f"{PARTS}/{part.name}", content.to_pybytes())
        except TwoTowerError:  # a writer that came first deletes our files, half-written ones too
            if self._last_number() < update.number:
                raise
            return False
        entry = f"{LOG}/{_entry(update.number)}"
        if not (is_current() and self._objects.create(entry, update.model_dump_json().encode())):
            return False
        # A very slow writer may find its number free because that entry has been deleted since.
        if self._last_number() >= update.number + ENTRIES_KEPT:
            return False
        self._last, self._last_info = update, None
        self._delete_before(update)
        return True

    def leftovers(self, update: Update) -> set[str]:
        """The files of parts that an update does not name. Killed writers leave them."""
        names = {name for name in self._file_names(PARTS) if name[:10].isdigit()}
        return names - {part.name for part in update.parts}

    def _delete_before(self, update: Update) -> None:
        """A part of a higher number may belong to an update that is being written."""
        for name in self.leftovers(update):
            if int(name[:10]) <= update.number:
                self._objects.delete(f"{PARTS}/{name}")
        for name in self._file_names(LOG):
            if name[:10].isdigit() and int(name[:10]) <= update.number - ENTRIES_KEPT:
                self._objects.delete(f"{LOG}/{name}")

    def _file_names(self, folder: str) -> list[str]:
        """With the half-written files on disk, which a listing leaves out."""
        if root := self._objects.root:
            return [file.name for file in (root / folder).glob("*")]
        return list(self._objects.listing(folder))

    def _entries(self) -> dict[int, ObjectInfo]:
        stems = {n.removesuffix(".json"): info for n, info in self._objects.listing(LOG).items()}
        return {int(stem): info for stem, info in stems.items() if stem.isdigit()}

    def _last_number(self) -> int:
        return max(self._entries(), default=0)

    def _read_entry(self, number: int) -> Update | None:
        content = self._objects.get(f"{LOG}/{_entry(number)}") or b""
        with suppress(ValidationError):
            if (found := _AnyFormat.model_validate_json(content).format) > FORMAT:
                raise TooNewError(
                    f"{self._objects.location}/{LOG} has format {found}, and this "
                    f"twotower reads formats up to {FORMAT}. Upgrade twotower."
                )
            update = Update.model_validate_json(content)
            return update if update.number == number else None
        return None

    def _content(self, part: Part) -> pa.Buffer | None:
        key = f"{PARTS}/{part.name}"
        if not isinstance(self._objects, Bucket):
            return _mapped(Path(self._objects.location, key))
        with cache.locked_copy(f"{self._objects.location}/updates", "parts") as folder:
            if not (folder / part.name).exists():
                self._objects.download(key, folder / "draft")
                (folder / "draft").rename(folder / part.name)
            return _mapped(folder / part.name)

    def _keep_only(self, parts: list[Part]) -> None:
        needed = {part.name for part in parts}
        for name in self._tables.keys() - needed:
            del self._tables[name]
            self._unwritten.pop(name, None)
        self._drop_copies(lambda name: name not in needed)

    def _drop_copies(self, unwanted: Callable[[str], bool]) -> None:
        if isinstance(self._objects, Bucket):
            cache.delete_files(f"{self._objects.location}/updates", "parts", unwanted)

    def _damaged(self, key: str) -> DamagedError:
        return DamagedError(
            f"{self._objects.location}/{key} is missing or damaged.\nRestore it from a backup. "
            f"Or delete the folder {LOG}/, and run `twotower update` to read the inputs again."
        )


def _mapped(file: Path) -> pa.Buffer | None:
    with suppress(FileNotFoundError), pa.memory_map(str(file)) as pages:
        return pages.read_buffer()
    return None
