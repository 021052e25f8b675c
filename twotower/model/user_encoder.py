"""Runs a version's user tower from its stored graph, with no torch."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from twotower.arrays import concat_ranges, padded
from twotower.event_types import EventTypes
from twotower.features.vocabulary import Vocabulary
from twotower.model.architecture import read_architecture
from twotower.model.buckets import Bucketizer
from twotower.model.graph import Graph
from twotower.model.probes import check_probes, probe_inputs, probe_vectors

GRAPH = "user.onnx"
FORMAT_1_GRAPH = Path(__file__).with_name("format-1-user.onnx")
"""Format 1 stored only weights, always of one architecture. This graph takes them as inputs."""
HISTORIES_PER_BATCH = 64


class UserEncoder:
    """Encodes requests. It loads nothing of the item tower, and threads may share it."""

    def __init__(self, folder: Path, verify: bool = True) -> None:
        architecture = read_architecture(folder)
        self.dim = architecture.dim
        self.max_history = architecture.max_history
        self.types = EventTypes(architecture.event_types)
        self.dislike_scale = architecture.dislike_scale
        self.sharpness = architecture.sharpness_scale
        """About how long a user's vector is: what turns a cosine into a score."""
        self._bucketizer = Bucketizer(architecture)
        self._context = Vocabulary.load(folder / "user-tokens.safetensors", architecture.text)
        if (folder / GRAPH).exists():
            self._graph = Graph(folder / GRAPH)
        else:
            weights = load_file(folder / "user.safetensors")
            self._graph = Graph(FORMAT_1_GRAPH, {f"tower.{n}": w for n, w in weights.items()})
        if verify:
            check_probes(folder, "user", self.probe(folder, probe_vectors(folder, "item")))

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
        lengths = np.minimum(offsets[1:] - offsets[:-1], self.max_history)
        tokens, weights = np.empty((len(at), 0), np.int64), np.empty((len(at), 0), np.float32)
        if context and len(self._context):
            tokens, weights = self._context.padded_bags(context)
        types = self.types.or_heaviest(types, len(vectors))
        by_length = lengths.argsort(kind="stable")
        for first in range(0, len(at), HISTORIES_PER_BATCH):
            chosen = by_length[first : first + HISTORIES_PER_BATCH]
            events = concat_ranges(offsets[chosen + 1] - lengths[chosen], lengths[chosen])
            present, buckets = self._bucketizer.of_histories(
                lengths[chosen], None if times is None else times[events], at[chosen]
            )
            result[chosen] = self._graph(
                vectors=padded(vectors[events, :-1], present, np.float32),
                types=padded(types[events], present, np.int64),
                tokens=tokens[chosen],
                token_weights=weights[chosen],
                **buckets._asdict(),
            )
        return result

    def probe(self, folder: Path, items: np.ndarray) -> np.ndarray:
        """The vectors of some made-up histories of these items, with and without times.

        Stored probes were computed from exactly these histories, so the numbers cannot change.
        """
        context = probe_inputs(folder, "user")
        offsets = np.cumsum(np.arange(len(context) + 1) % 4)
        events = np.arange(offsets[-1])
        vectors, at = items[events % len(items)], np.full(len(context), 10**13)
        both, types = (events**8, None), events % len(self.types.weights)
        return np.vstack(
            [self.encode(vectors, offsets, times, at, context, types) for times in both]
        )
