"""What the repeat term knows of each item.

Training writes it into `towers/` by the items' keys, which outlast a re-embed. The index step
copies it into `repeats/` by this version's rows, for readers to map.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from twotower.arrays import find, memory_map
from twotower.version.files import REPEATS

BY_KEY = "repeat-items.safetensors"


class RepeatItems(NamedTuple):
    counts: np.ndarray
    """float32 [rows, fields of RepeatCounts]."""
    popularity: np.ndarray
    """float32 [rows, half-lives]: the log of the item's share of the events, lately and ever."""
    sample: np.ndarray
    """The ascending rows from which a user's Z is estimated."""
    log_p: np.ndarray
    """The log of each one's chance of being in that sample."""


def save_by_key(towers: Path, items: RepeatItems, keys: np.ndarray) -> None:
    touched = np.flatnonzero(items.counts[:, 0])
    arrays = {
        "keys": keys[touched],
        "counts": items.counts[touched],
        "popularity": items.popularity[touched],
        "sample": keys[items.sample],
        "log_p": items.log_p,
    }
    save_file(arrays, towers / BY_KEY)


def write_repeat_items(version: Path, towers: Path, keys: np.ndarray) -> None:
    """`keys` are this version's, among which is every item that the towers trained on."""
    if not (towers / BY_KEY).exists():
        return
    stored = load_file(towers / BY_KEY)
    rows = find(keys, stored["keys"])

    def by_row(name: str) -> np.ndarray:
        array = np.zeros((len(keys), stored[name].shape[1]), np.float32)
        array[rows] = stored[name]
        return array

    sample = find(keys, stored["sample"])
    items = RepeatItems(by_row("counts"), by_row("popularity"), sample, stored["log_p"])
    (version / REPEATS).mkdir()
    for name, array in items._asdict().items():
        np.save(version / REPEATS / f"{name}.npy", array)


def read_repeat_items(version: Path) -> RepeatItems:
    return RepeatItems(*(memory_map(version / REPEATS / f"{n}.npy") for n in RepeatItems._fields))
