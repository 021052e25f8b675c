"""p_j: the chance that item j is among a batch's negatives at all."""

import numpy as np
import pyarrow as pa

from twotower.model.examples import Shape, flatten, in_stream


def tally(sequences: pa.RecordBatch, shape: Shape, replay: float, seed: int) -> pa.RecordBatch:
    """Each item's events in the stream, and `reach`: how many of all possible slices it is in.

    A slice holds an item once however often the user repeats it, so a repeat reaches only those
    slices that its predecessor does not.
    """
    flat = flatten(sequences)
    drawn = in_stream(sequences, flat, replay, seed)
    rows, places, counts = np.unique(flat.items[drawn], return_inverse=True, return_counts=True)
    reach = np.bincount(places, np.minimum(flat.since[drawn], shape.span)).astype(np.int64)
    return pa.record_batch({"row": rows, "count": counts, "reach": reach})


def log_chance(reach: np.ndarray, events: int, rows: int, shape: Shape) -> np.ndarray:
    """log p_j. An item is absent only if every slice and every uniform draw misses it."""
    with np.errstate(divide="ignore"):
        slices = shape.slices * shape.span * np.log1p(-reach / shape.span / max(events, 1))
        uniform = shape.uniform * np.log1p(-1 / np.float64(rows))
    return np.log(-np.expm1(slices + uniform))


class StreamingFrequency:
    """Yi et al. 2019: p_j is one over the running mean of the steps between sightings of j."""

    RATE = 0.02
    MULTIPLIERS = np.array([[0x9E3779B97F4A7C15], [0xC2B2AE3D27D4EB4F]], np.uint64)

    def __init__(self, rows: int) -> None:
        cells = len(self.MULTIPLIERS) * min(8 * rows, 2**23)
        self.state = {
            "step": np.zeros(1, np.int32),
            "last": np.zeros(cells, np.int32),
            "sightings": np.zeros(cells, np.int32),
            "gap": np.ones(cells, np.float32),
        }

    def observe(self, keys: np.ndarray) -> np.ndarray:
        """Take one batch's distinct items, and return their log p_j."""
        step, last, sightings, gap = (self.state[n] for n in ("step", "last", "sightings", "gap"))
        size = len(gap) // len(self.MULTIPLIERS)
        hashes = (keys.view(np.uint64) * self.MULTIPLIERS >> 32).astype(np.int64)
        cells = hashes % size + size * np.arange(len(hashes))[:, None]
        step += 1
        sightings[cells] += 1
        # A plain mean at first, so that the arbitrary starting value is forgotten at once.
        rate = np.maximum(self.RATE, 1 / sightings[cells])
        gap[cells] += rate * (step - last[cells] - gap[cells])
        last[cells] = step
        # Items that share a cell shorten its gap, so the longest is nearest the truth.
        return -np.log(gap[cells].max(0))
