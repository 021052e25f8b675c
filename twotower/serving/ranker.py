"""The version's own second stage: LightGBM over the cross features."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from twotower.errors import needs_extra
from twotower.index.exact import Hits
from twotower.serving.activity import Activity
from twotower.serving.crosses import Crosses
from twotower.serving.labels import Labels
from twotower.serving.scorer import by_scores

RANKER = "ranker/ranker.json"
TRUST = 0.5  # the trees only correct this share of the retrieval score


class Ranker:
    def __init__(self, crosses: Crosses, features: list[str], trees: str) -> None:
        with needs_extra("rank"):
            from lightgbm import Booster

        self._crosses, self._features, self._trees = crosses, features, trees
        self._booster = Booster(model_str=trees)

    def save(self, version: Path) -> None:
        (version / RANKER).parent.mkdir()
        content = json.dumps({"features": self._features, "trees": self._trees})
        (version / RANKER).write_text(content, encoding="utf-8")

    def reorder(self, history: np.ndarray, user: np.ndarray, hits: Hits, candidates: int) -> Hits:
        """Rank the first hits. The others follow in their order, with lower scores."""
        if not len(history) or not len(hits.rows):  # it has learnt nothing about new users
            return hits
        head = Hits(hits.rows[:candidates], hits.scores[:candidates])
        table = self._crosses.table(history, user, head)
        values = np.stack([table[name] for name in self._features], axis=1, dtype=np.float32)
        scores = TRUST * table["score"] + np.asarray(self._booster.predict(values, num_threads=1))
        tail = hits.scores[candidates:] - head.scores[-1] + scores.min()
        return by_scores(hits, np.concatenate([scores, tail]))


def open_ranker(
    version: Path, vectors: np.ndarray, categories: Mapping[str, Labels]
) -> Ranker | None:
    if not (version / RANKER).exists():
        return None
    crosses = Crosses(vectors, Activity(version), categories)
    return Ranker(crosses, **json.loads((version / RANKER).read_bytes()))
