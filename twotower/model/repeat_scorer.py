"""Runs a version's repeat term from its stored graph, with no torch. `model.repeats` trains it.

An item that is new to a user has the chance exp(score / T) / Z, where Z is estimated from a sample
of items. The network gives the log of the odds of one own item against all new items together. So
T * (log odds + log Z) is an own item's score on the towers' scale, and both kinds share one list.
"""

import json
from pathlib import Path

import numpy as np

from twotower.model.graph import Graph
from twotower.model.own_items import Features

GRAPH = "repeats.onnx"
ROWS_PER_BATCH = 8192  # so that the hidden layers stay in the processor's cache


class RepeatScorer:
    def __init__(self, file: Path) -> None:
        self._graph = Graph(file)
        self.features: list[str] = json.loads(self._graph.metadata["features"])
        self.temperature = float(self._graph.metadata["temperature"])

    @classmethod
    def load(cls, towers: Path) -> "RepeatScorer | None":
        """None if these towers have no repeat term."""
        return cls(towers / GRAPH) if (towers / GRAPH).exists() else None

    def log_odds(self, features: Features) -> np.ndarray:
        values = np.stack([features[name] for name in self.features], axis=1, dtype=np.float32)
        batches = np.split(values, range(ROWS_PER_BATCH, len(values), ROWS_PER_BATCH))
        return np.concatenate([self._graph(values=batch) for batch in batches])


def log_partition(scores: np.ndarray, log_p: np.ndarray, is_own: np.ndarray) -> float:
    """log Z: the log of the sum of exp(score) over all items that are new to a user.

    Each array is over the sample. An item that was sampled with chance p stands for 1 / p items,
    so scores [0, 0, 9] with p [1, 1/3, 1] and the last one owned give log 4.
    """
    logits = scores - log_p
    # A user who has had the whole sample still needs a finite figure.
    new = logits.min(keepdims=True) if is_own.all() else logits[~is_own]
    return float(new.max() + np.log(np.exp(new - new.max()).sum()))
