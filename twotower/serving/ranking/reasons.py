"""A plausible reason for each result: how often the user had it, or the history's nearest item."""

from collections.abc import Mapping

import numpy as np

from twotower.event_types import DECIMAL, EventTypes
from twotower.index.exact import Vectors
from twotower.serving.request import Reason
from twotower.serving.similarity import cosines
from twotower.version.ids import Ids
from twotower.version.labels import Labels
from twotower.version.users import History

RECENT = 1000  # events of the history that may be named
VERBS = {"purchase": "bought", "buy": "bought", "view": "viewed", "click": "clicked"}


def reasons(
    rows: np.ndarray,
    history: History,
    types: EventTypes,
    vectors: Vectors,
    items: Ids,
    columns: Mapping[str, Labels],
) -> list[Reason | None]:
    """`history` has no disliked items, so none is ever a reason."""
    found = _nearest(rows, history.rows, vectors, items, columns)
    own, order = np.isin(history.rows, rows), rows.argsort()
    positions = order[rows.searchsorted(history.rows[own], sorter=order)]
    counts = np.zeros((len(rows), len(types.weights)), np.int64)
    np.add.at(counts, (positions, types.or_heaviest(history.types, len(own))[own]), 1)
    for position in np.flatnonzero(counts.any(axis=1)):
        found[position] = _counted(counts[position].tolist(), types)
    return found


def _counted(counts: list[int], types: EventTypes) -> Reason:
    """From the number of events of each type code."""
    if not types:
        return Reason(None, {}, counts[0], text=f"bought {_times(counts[0])}")
    heaviest_first = np.argsort(-types.weights, kind="stable")
    by_type = {types.names[code]: counts[code] for code in heaviest_first if counts[code]}
    text = ", ".join(f"{_verb(name)} {_times(count)}" for name, count in by_type.items())
    return Reason(None, {}, sum(counts), by_type, text)


def _verb(name: str) -> str:
    return f"rated {name}" if name.isdecimal() or DECIMAL.fullmatch(name) else VERBS.get(name, name)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _nearest(
    rows: np.ndarray,
    history: np.ndarray,
    vectors: Vectors,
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
