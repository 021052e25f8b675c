"""One opened version: its files, checked against each other.

A request passes through `resolution`, `queries`, the search and `stages`, in that order.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import InputColumn, Role
from twotower.errors import DamagedError
from twotower.index.beside import Beside
from twotower.index.boosts import boosted_search
from twotower.index.exact import NO_ROWS, Hits, Vectors
from twotower.index.lists import InvertedIndex
from twotower.index.record import read_record
from twotower.index.search import Query
from twotower.model.user_encoder import UserEncoder
from twotower.serving.complements import open_complements
from twotower.serving.filters import Filters
from twotower.serving.histories import followed_by, history_of
from twotower.serving.queries import queries
from twotower.serving.ranking.explore import RareItems
from twotower.serving.ranking.ranker import open_ranker
from twotower.serving.repeats import open_repeat_term
from twotower.serving.request import Request, Result
from twotower.serving.resolution import Resolved, resolve
from twotower.serving.stages import finish
from twotower.serving.validation import (
    checked_ids,
)
from twotower.times import to_micros
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.changes import CHANGES, changed_feature
from twotower.version.filter_columns import open_filter_column
from twotower.version.ids import open_ids
from twotower.version.labels import Labels, open_labels
from twotower.version.manifest import STORE_FORMAT, Manifest
from twotower.version.new_events import NewEvents
from twotower.version.plan import Plan
from twotower.version.store import Store
from twotower.version.updates import Update
from twotower.version.users import Histories, History


def open_version(store: Store, name: str, by_size: bool = False) -> "Version":
    """Fetch and verify what serving needs of a version, and no more. See `Store.fetch`."""
    folder, manifest = store.fetch(name, files.FOR_SERVING, by_size)
    # An index searched with another build's user tower gives plausible nonsense, and no error.
    record = read_record(folder)
    for part, expected in ((files.TOWERS, record.towers), (files.INDEX, record.index)):
        if (found := manifest.checksum_of(part)) != expected:
            raise DamagedError(
                f"{store.path(name)}: the index and the towers do not belong together: "
                f"{files.INDEX_RECORD} expects {part} with checksum {expected}, "
                f"but found {found}.\n"
                "Roll back, or build the version again."
            )
    return Version(folder, manifest.plan, manifest)


class Version:
    """Safe across threads. It has mapped all it needs, so its files may be pruned.

    It answers as it was built. `serving.overlay` makes a copy that answers with an update.
    """

    def __init__(self, folder: Path, plan: Plan, manifest: Manifest | None = None) -> None:
        """A version that is still being built has no manifest."""
        self.manifest, stored_format = manifest, manifest.format if manifest else STORE_FORMAT
        self.name, self.plan, self.spec, self.folder = plan.version, plan, plan.spec, folder
        try:
            self.record = read_record(folder)
            self.encoder = UserEncoder(folder / files.TOWERS)
            self.index = InvertedIndex(folder)
            self.items = open_ids(folder / files.ITEM_IDS)
            self.users = Histories(folder)
            columns = {
                name: open_filter_column(folder, number, len(self.index.slots.rows), stored_format)
                for number, name in enumerate(self.record.filters)
            }
            self.filters = Filters(columns, self.index.slots, self.spec)
            self.labels = open_labels(folder, self.spec)
            self.vectors: Vectors = self.index.vectors
            self.types = self.spec.types
            self.repeats = open_repeat_term(folder, self.vectors, self.types)
            self.complements = open_complements(folder, self.index, self.record.budget, self.types)
            self.ranker = open_ranker(folder, self.vectors, self.categories)
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedError(f"{folder}: cannot be opened: {error}") from error
        if (shape := self.index.vectors.shape) != (len(self.items), self.encoder.dim):
            raise DamagedError(
                f"{folder}: {len(self.items):,} ids and a user tower of {self.encoder.dim} "
                f"dimensions do not fit vectors of shape {shape}."
            )
        self.rare = RareItems(self.users, self.index.slots, len(self.items))
        self.update = Update()
        self.changes = CHANGES.empty_table()
        """The last change of each cell, of those that are in force."""
        self.new_events: NewEvents | None = None
        self.beside = Beside(self.index.vectors, NO_ROWS, self.index.vectors[:0])
        """The vectors that an update has changed, as users' queries search them."""
        self.alike = self.beside
        """The same rows, with vectors that say what each item is like, as `vectors` do."""
        self.explored = NO_ROWS
        """The sorted rows that have had more than a few of the update's events."""
        self.now = to_micros(plan.as_of)
        """The time of a request that gives none: the as-of, or the newest event since."""

    @property
    def categories(self) -> dict[str, Labels]:
        return {name: self.labels[name] for name in self.spec.towers.item_names(Role.CATEGORICAL)}

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        resolved = [self.resolve(request) for request in requests]
        asked = self.queries(resolved)
        return list(map(partial(finish, self), resolved, asked, self.search(asked)))

    def user_vector(self, request: Request) -> np.ndarray:
        """What this request searches with, for another database that holds the item vectors."""
        return self.queries([self.resolve(request)])[0].vector

    def listed_rows(self) -> np.ndarray:
        """The ascending rows of the items that may be returned."""
        if (subset := self.filters.subset(None)) is None:
            return np.delete(np.arange(len(self.items)), self.index.unlisted)
        indexed = self.index.slots.members(subset, np.arange(len(subset.bits)))
        return np.sort(np.append(indexed, self.beside.rows[subset.beside]))

    def titles(self, ids: list[str]) -> dict[str, str]:
        """The first text column of those items that have it. Fetch `files.CATALOG` first."""
        if not (names := self.spec.towers.item_names(Role.TEXT)):
            return {}
        rows, column = np.unique(self.items.rows(ids)), InputColumn(Role.TEXT, names[0])
        rows = rows[rows < len(self.index.vectors)]
        texts = CatalogTable(self.folder / files.CATALOG).values_at(column, rows).to_pylist()
        titles = dict(zip(self.items.names(rows), texts, strict=True))
        changed = self.changes.filter(pc.field("item_id").isin(pa.array(ids, pa.string())))
        titles |= zip(*(each.to_pylist() for each in changed_feature(changed, column)), strict=True)
        return {item: text for item, text in titles.items() if text}

    def history_of(self, user_id: str) -> History | None:
        """The stored history, and the events that updates have read. None for an unknown user."""
        stored = self.users.find(*checked_ids("user_id", [user_id]))
        if not self.new_events or not (events := self.new_events.of_user(user_id)):
            return stored
        since = history_of(events, self.items, self.types)
        return followed_by(stored or History(), since, self.types, self.now)

    def resolve(self, request: Request) -> Resolved:
        return resolve(self, request)

    def queries(self, resolved: Sequence[Resolved]) -> list[Query]:
        return queries(self, resolved)

    def search(self, queries: Sequence[Query]) -> list[Hits]:
        return boosted_search(self.index, self.record.budget, queries)
