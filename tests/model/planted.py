"""Training on small logs with planted answers, and asking the result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.model.tables import catalog_table, make_inputs, sequences_table
from twotower.model.towers import ItemEncoder, UserEncoder
from twotower.serving.repeats import open_repeat_term
from twotower.serving.user_vectors import encode_users
from twotower.training import loop
from twotower.training.inputs import TrainingInputs
from twotower.version.repeats import write_repeat_items
from twotower.version.stats import TrainStats
from twotower.version.users import History

MINUTE = 60 * 10**6
DAY = 1440 * MINUTE
TASTES = ["garden", "kitchen", "music", "travel"]


def ids(numbers):
    return [str(number) for number in numbers]


def plain_items(count):
    return pd.DataFrame({"item_id": ids(range(count))})


def titled_items(count=120):
    """Item i has taste i % 4, which its title names."""
    return plain_items(count).assign(
        **{"text:title": [f"{TASTES[i % 4]} no{i}" for i in range(count)]}
    )


def log(users, items, times, **more):
    return pd.DataFrame({"user_id": ids(users), "item_id": ids(items), "time": times, **more})


def taste_log(users=400, items=100, each=5, seed=0):
    """User u buys items of taste u % 4, over 30 days."""
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(users), each)
    what = (random.integers(items // 4 + 1, size=len(who)) * 4 + who % 4) % items
    return log(who, what, random.integers(30 * DAY, size=len(who)))


@dataclass
class Trained:
    inputs: TrainingInputs
    folder: Path
    stats: TrainStats
    catalog: pa.RecordBatch

    def __post_init__(self):
        self.ids = np.array(self.catalog["item_id"].to_pylist(), int)
        self.rows = np.argsort(self.ids)
        embedded = ItemEncoder(self.folder).embed(self.catalog)
        self.vectors, self.stored = embedded[self.rows], embedded.astype(np.float16)
        self.ids = np.sort(self.ids)
        self.users = UserEncoder(self.folder)
        write_repeat_items(self.folder.parent, self.folder, self.catalog["key"].to_numpy())
        self.repeats = open_repeat_term(self.folder.parent, self.stored, self.users.types)

    def ranking(self, *request, **options):
        """All items, best first."""
        return self.ids[np.argsort(-self.scores(*request, **options))].tolist()

    def scores(self, history, times=None, types=None, at=None):
        """Of all items, with the repeat term and the dislikes as a request has them."""
        asked = History(
            self.rows[np.searchsorted(self.ids, history)],
            None if times is None else np.array(times, np.int64),
            types=types and self.users.types.codes(types),
        )
        now = [self.inputs.as_of if at is None else at]
        [user] = encode_users(self.users, self.stored, [asked], now)
        scores = self.stored @ user.query
        if self.repeats and len(history):
            [own] = self.repeats.own_hits([asked], now, [user])
            scores[own.rows] = own.scores
        return scores[self.rows]

    def user(self, history, times=None, at=None, context=None):
        return self.users.encode(
            self.vectors[np.searchsorted(self.ids, history)],
            np.array([0, len(history)]),
            None if times is None else np.array(times, np.int64),
            np.array([self.inputs.as_of if at is None else at]),
            context and pa.RecordBatch.from_pylist([context]),
        )[0]

    def top(self, k, history=(), among=None, **request):
        ranked = self.ids[np.argsort(-self.vectors @ self.user(history, **request))]
        wanted = ~np.isin(ranked, history) & np.isin(ranked, self.ids if among is None else among)
        return ranked[wanted][:k]


def trained(folder, events, items, users=None, holdouts=("stop", "gate"), **settings):
    catalog = catalog_table(items)
    sequences = sequences_table(events, catalog, users, holdouts, settings.get("types"))
    return run(make_inputs(folder, catalog, sequences, **{"epochs": 3} | settings), folder, catalog)


def run(inputs, folder, catalog):
    (folder / "towers").mkdir(parents=True)
    return Trained(inputs, folder / "towers", loop.train(inputs, folder / "towers"), catalog)
