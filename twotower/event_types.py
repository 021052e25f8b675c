"""The types of event that a config names, such as view and purchase, and what each is worth."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

MAX_TYPES = 100
DECIMAL = re.compile(r"-?\d+[.,]\d*")


def type_name(text: str) -> str:
    """The one spelling of a type: " Purchase" is "purchase", "4.0" is "4" and "4,50" is "4.5"."""
    name = unicodedata.normalize("NFC", text.strip().lower())
    return name.replace(",", ".").rstrip("0").rstrip(".") if DECIMAL.fullmatch(name) else name


def is_disliked(items: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mark all events of an item that has a dislike, since a return also undoes the purchase.

    Items [7, 8, 7] with weights [6, 6, -6] give [True, False, True].
    """
    dislikes = weights < 0
    return np.isin(items, items[dislikes]) if dislikes.any() else dislikes


class EventTypes:
    """Numbers the types in the order of their names, so the order in a config does not matter.

    {"view": 1, "purchase": 6} gives purchase the code 0 and view the code 1. A log without types
    has no names, and all its events have the code 0 and the weight 1.
    """

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        self.by_name = dict(sorted((weights or {}).items()))
        self.names = list(self.by_name)
        self.weights = np.array(list(self.by_name.values()) or [1], np.float32)
        """By code. 0 is only read as history, and a negative weight is a dislike."""
        self.is_heaviest = self.weights == self.weights.max()
        """By code. Several types may share the highest weight."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def heaviest(self) -> list[str]:
        return [name for code, name in enumerate(self.names) if self.is_heaviest[code]]

    def codes(self, texts: Iterable[str]) -> np.ndarray:
        """The code of each type, however it is spelled, or -1 if it has no name here."""
        known = {name: code for code, name in enumerate(self.names)}
        texts = list(texts)
        found = {text: known.get(type_name(text), -1) for text in set(texts)}
        return np.fromiter(map(found.__getitem__, texts), np.int8, len(texts))

    def or_heaviest(self, codes: np.ndarray | None, count: int) -> np.ndarray:
        """Events that are given without types are taken to be of the heaviest."""
        return np.full(count, self.weights.argmax(), np.int8) if codes is None else codes

    def ruling_out(self, exclude_seen: bool | Iterable[str]) -> np.ndarray:
        """By code: whether such an event keeps its item out of a list. A dislike always does."""
        if isinstance(exclude_seen, bool | np.bool_):
            return (self.weights < 0) | exclude_seen
        return (self.weights < 0) | np.isin(np.arange(len(self.weights)), self.codes(exclude_seen))
