"""The towers of a version: their files, and the two encoders that read them.

Probes are a few inputs that are saved with their vectors. An encoder computes them again when it
loads, and so notices if a change in a library has changed the results.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors import numpy as numpy_files
from safetensors import torch as torch_files
from torch import nn

from twotower.arrays import find
from twotower.columns import input_columns
from twotower.errors import DamagedError
from twotower.event_types import EventTypes
from twotower.features.vocabulary import Vocabulary
from twotower.model.architecture import (
    Architecture,
    Hyperparameters,
    default_hyperparameters,
    read_architecture,
    write_architecture,
)
from twotower.model.item_tower import ItemFeatures, ItemTower
from twotower.model.new_items import log_popularity, read_prior
from twotower.model.user_tower import UserTower

POPULARITY = "popularity.safetensors"
HISTORIES_PER_BATCH = 64
PROBE_TOLERANCE = 1e-3  # relative and absolute


class ItemPopularity(NamedTuple):
    """The last dimension of the item vectors, for each row of the night's catalogue.

    An item that is not here was added since, and gets the prior for new items. Towers that were
    stored without a prior have only the items with events here, and give 0 to the others.
    """

    keys: np.ndarray
    """Sorted."""
    values: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> "ItemPopularity":
        return cls(**numpy_files.load_file(folder / POPULARITY))


class Towers(nn.Module):
    """Both towers, as training holds them. `dim` counts the dimension that carries popularity."""

    def __init__(
        self,
        features: ItemFeatures,
        context: Vocabulary,
        dim: int,
        hyperparameters: Hyperparameters | None = None,
        factors: int = 0,
        types: EventTypes | None = None,
    ) -> None:
        super().__init__()
        self.features, self.context, self.dim = features, context, dim
        self.hyperparameters = hyperparameters or default_hyperparameters()
        self.types = types or EventTypes()
        self.item = ItemTower(features, dim - 1)
        self.user = UserTower(len(context), dim - 1, self.hyperparameters, len(self.types))
        # Never saved: `training.factorisation` adds its results to the id embeddings first.
        self.factor_projection = nn.Parameter(torch.zeros(factors, dim - 1))

    @classmethod
    def load(cls, folder: Path) -> "Towers":
        architecture = read_architecture(folder)
        context = Vocabulary.load(folder / "user-tokens.safetensors", architecture.text)
        features, types = _item_features(folder, architecture), EventTypes(architecture.event_types)
        towers = cls(features, context, architecture.dim, architecture, types=types)
        _load_weights(towers.item, folder / "item.safetensors")
        _load_weights(towers.user, folder / "user.safetensors")
        return towers

    def save(
        self,
        folder: Path,
        history: int,
        popularity: ItemPopularity,
        probes: tuple[pa.RecordBatch, pa.RecordBatch],
    ) -> None:
        """`history` is the most events to read. `probes` are some items and some contexts."""
        sizes = {
            "dim": self.dim,
            "max_history": history,
            "event_types": self.types.by_name,
            "widths": {column.stored: width for column, width in self.features.widths.items()},
        }
        write_architecture(
            folder, Architecture.model_validate(self.hyperparameters.model_dump() | sizes)
        )
        self.features.vocabulary.save(folder / "item-tokens.safetensors")
        self.context.save(folder / "user-tokens.safetensors")
        numpy_files.save_file({"keys": self.features.ids}, folder / "ids.safetensors")
        numpy_files.save_file(popularity._asdict(), folder / POPULARITY)
        torch_files.save_file(self.item.state_dict(), folder / "item.safetensors")
        torch_files.save_file(self.user.state_dict(), folder / "user.safetensors")
        for name, batch in zip(("item", "user"), probes, strict=True):
            with (folder / f"{name}-probes.parquet").open("wb") as stream:
                pq.write_table(pa.table(batch), stream)
        items = ItemEncoder(folder, verify=False).embed(probes[0])
        users = UserEncoder(folder, verify=False).probe(folder, items)
        numpy_files.save_file({"item": items, "user": users}, folder / "probes.safetensors")


class ItemEncoder:
    """Embeds catalogue rows with a version's item tower.

    `rows` is the size of the catalogue that they belong to, departed items included. It tells how
    many items were added since the night, and the more those are, the lower each starts.
    """

    def __init__(self, folder: Path, verify: bool = True, rows: int = 0) -> None:
        self._architecture = architecture = read_architecture(folder)
        self.dim = architecture.dim
        self._features = _item_features(folder, architecture)
        self._tower = ItemTower(self._features, self.dim - 1)
        _load_weights(self._tower, folder / "item.safetensors")
        self._popularity, self._prior = ItemPopularity.load(folder), read_prior(folder)
        self._rows = rows
        if verify:
            _check_probes(folder, "item", self.embed(_read_probes(folder, "item")))

    @torch.inference_mode()
    def embed(self, batch: pa.RecordBatch) -> np.ndarray:
        """Catalogue rows to [rows, dim]. A row's vector never depends on its batch."""
        bags, vectors = self._features(batch)
        positions = find(self._popularity.keys, batch["key"].to_numpy())
        result = np.zeros((len(batch), self.dim), np.float32)
        result[:, :-1] = self._tower(bags, torch.from_numpy(vectors)).numpy()
        result[positions >= 0, -1] = self._popularity.values[positions[positions >= 0]]
        if self._prior and len(added := np.flatnonzero(positions < 0)):
            tokens, night_rows = bags[added][:, : self._tower.tokens], len(self._popularity.keys)
            shares = self._prior.shares(tokens, vectors[added], among=self._rows - night_rows)
            result[added, -1] = log_popularity(shares, night_rows, self._architecture)
        return result


class UserEncoder:
    """Encodes requests. It loads nothing of the item tower, and threads may share it."""

    def __init__(self, folder: Path, verify: bool = True) -> None:
        architecture = read_architecture(folder)
        self.dim = architecture.dim
        self.max_history = architecture.max_history
        self.types = EventTypes(architecture.event_types)
        self.dislike_scale = architecture.dislike_scale
        self._context = Vocabulary.load(folder / "user-tokens.safetensors", architecture.text)
        self._tower = UserTower(len(self._context), self.dim - 1, architecture, len(self.types))
        _load_weights(self._tower, folder / "user.safetensors")
        if verify:
            items = numpy_files.load_file(folder / "probes.safetensors")["item"]
            _check_probes(folder, "user", self.probe(folder, items))

    @torch.inference_mode()
    def encode(
        self,
        vectors: np.ndarray,
        offsets: np.ndarray,
        times: np.ndarray | None,
        at: np.ndarray,
        context: pa.RecordBatch | None = None,
        types: np.ndarray | None = None,
    ) -> np.ndarray:
        """Histories to [histories, dim].

        `vectors` [events, dim] and `times` [events] hold the histories end to end, oldest first,
        and `offsets` [histories + 1] their bounds. `at` is each request's time. Times are epoch
        microseconds. `context` has a row for each request, with any of the user's columns.
        `types` [events] are codes of `self.types`.
        """
        result = np.empty((len(at), self.dim), np.float32)
        offsets, at = np.asarray(offsets, np.int64), np.asarray(at, np.int64)
        lengths = np.minimum(np.diff(offsets), self.max_history)
        bags = self._context.bags(context) if context and len(self._context) else None
        types = self.types.or_heaviest(types, len(vectors))
        by_length = np.argsort(lengths, kind="stable")
        for first in range(0, len(at), HISTORIES_PER_BATCH):
            chosen = by_length[first : first + HISTORIES_PER_BATCH]
            ends = np.cumsum(lengths[chosen])
            events = np.repeat(offsets[chosen + 1] - ends, lengths[chosen]) + np.arange(ends[-1])
            result[chosen] = self._tower.encode(
                torch.from_numpy(vectors[events, :-1]).float(),
                np.concatenate([[0], ends]),
                None if times is None else times[events],
                at[chosen],
                None if bags is None else bags[chosen],
                types[events],
            ).numpy()
        return result

    def probe(self, folder: Path, items: np.ndarray) -> np.ndarray:
        """The vectors of some made-up histories of these items, with and without times.

        Stored probes were computed from exactly these histories, so the numbers cannot change.
        """
        context = _read_probes(folder, "user")
        offsets = np.cumsum(np.arange(len(context) + 1) % 4)
        events = np.arange(offsets[-1])
        vectors, at = items[events % len(items)], np.full(len(context), 10**13)
        both, types = (events**8, None), events % len(self.types.weights)
        return np.vstack(
            [self.encode(vectors, offsets, times, at, context, types) for times in both]
        )


def _item_features(folder: Path, architecture: Architecture) -> ItemFeatures:
    ids = numpy_files.load_file(folder / "ids.safetensors")["keys"]
    vocabulary = Vocabulary.load(folder / "item-tokens.safetensors", architecture.text)
    widths = architecture.vector_widths
    return ItemFeatures(vocabulary, ids, {c: widths[c.stored] for c in input_columns(widths)})


def _load_weights(tower: nn.Module, file: Path) -> None:
    try:
        tower.load_state_dict(torch_files.load_file(file), assign=True)
    except RuntimeError as error:
        raise DamagedError(f"{file} does not fit the files beside it: {error}") from error
    tower.eval()


def _read_probes(folder: Path, tower: str) -> pa.RecordBatch:
    with (folder / f"{tower}-probes.parquet").open("rb") as stream:
        return next(pq.ParquetFile(stream).iter_batches())


def _check_probes(folder: Path, tower: str, found: np.ndarray) -> None:
    expected = numpy_files.load_file(folder / "probes.safetensors")[tower]
    # Towers that diverged give NaN both times. They pass here, so that the gate can say so.
    if found.shape != expected.shape or not np.allclose(
        found, expected, PROBE_TOLERANCE, PROBE_TOLERANCE, equal_nan=True
    ):
        raise DamagedError(
            f"{folder}: the {tower} tower no longer gives the vectors that it gave when it was "
            "trained.\nRestore the library versions that built it, or run `twotower run --fresh`."
        )
