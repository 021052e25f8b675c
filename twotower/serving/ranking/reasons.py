"""A plausible reason for each result: the history's nearest item, and what the two share."""

from collections.abc import Mapping

import numpy as np

from twotower.serving.request import Reason
from twotower.serving.similarity import cosines
from twotower.version.ids import Ids
from twotower.version.labels import Labels

RECENT = 1000  # events of the history that may be named


def reasons(
    rows: np.ndarray,
    history: np.ndarray,
    vectors: np.ndarray,
    items: Ids,
    columns: Mapping[str, Labels],
) -> list[Reason | None]:
    if not len(history):
        return [None] * len(rows)
    recent = np.unique(history[-RECENT:])
    nearest = recent[cosines(vectors, rows, recent).argmax(axis=1)]
    found = [Reason(item, {}) for item in items.names(nearest)]
    for name, labels in columns.items():
        ours, theirs = labels.of(rows), labels.of(nearest)
        both = np.isin(ours.positions << 32 | ours.codes, theirs.positions << 32 | theirs.codes)
        for position, value in zip(
            ours.positions[both], labels.values(ours.codes[both]), strict=True
        ):
            found[position].shared.setdefault(name, []).append(value)
    return list(found)
