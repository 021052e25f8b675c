"""A small project with a planted answer: each user buys within one taste, bestsellers first."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from twotower import Retriever, cli
from twotower.config import load_config
from twotower.version.store import Store

TWOTOWER = str(Path(sys.executable).with_name("twotower"))
TASTES = ["garden", "kitchen", "music", "travel", "sport", "office", "pets", "crafts"]
START = pd.Timestamp("2024-01-01", tz="UTC")
DAYS = 40
HOSTILE = (
    """ </li><script>document.title='ran'</script><img src=x onerror="document.title='ran'">"""
)
CONFIG = """\
store = "{store}"
[events]
path = "events.parquet"
[catalog]
path = "{catalog}"
text = ["title"]
categorical = ["taste"]
numeric = ["price"]
filterable = ["in_stock"]
[train]
epochs = 4
"""


def day(number):
    """The date that many days into the log. Events end before day(DAYS)."""
    return f"{START + pd.Timedelta(days=number):%Y-%m-%d}"


def make_items(count=240):
    """Item i has taste i % 8, and the lower i, the more it sells."""
    numbers = np.arange(count)
    tastes = np.array(TASTES)[numbers % len(TASTES)]
    return pd.DataFrame(
        {
            "item_id": [f"{number:05d}" for number in numbers],
            "title": [f"{taste} thing {n}" for taste, n in zip(tastes, numbers, strict=True)],
            "taste": tastes,
            "price": 1.0 + numbers % 17,
            "in_stock": numbers % 5 != 0,
        }
    )


def make_events(items=240, users=1500, each=6, seed=0):
    """User u has taste u % 8."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(users), each)
    weights = 1 / np.arange(1, max(1, items // len(TASTES)) + 1)
    rank = rng.choice(len(weights), len(who), p=weights / weights.sum())
    return pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in who],
            "item_id": [f"{i:05d}" for i in (rank * len(TASTES) + who % len(TASTES)) % items],
            "timestamp": START + pd.to_timedelta(rng.integers(0, DAYS * 86400, len(who)), "s"),
        }
    )


def events_before(date):
    events = make_events()
    return events[events.timestamp < date].copy()


@dataclass
class Reply:
    status: int
    out: str
    err: str

    def __getitem__(self, key):
        assert self.out, self.err
        return json.loads(self.out)[key]


@dataclass
class Project:
    folder: Path

    @classmethod
    def create(cls, folder, events=None, items=None, more="", store="store", catalog=None):
        """`more` is further TOML; keys before its first table belong to [train]."""
        project = cls(Path(folder))
        project.folder.mkdir(parents=True, exist_ok=True)
        project.write("events.parquet", make_events() if events is None else events)
        if catalog is None:
            project.write("items.parquet", make_items() if items is None else items)
        config = CONFIG.format(store=store, catalog=catalog or "items.parquet")
        project.file.write_text(config + more)
        return project

    @property
    def file(self):
        return self.folder / "twotower.toml"

    @property
    def config(self):
        return load_config(self.file)

    @property
    def store(self):
        return Store(self.config.store)

    @property
    def live(self):
        return self.store.log.live()

    def write(self, name, table):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(self.folder / name, index=False)

    def append(self, toml):
        self.file.write_text(self.file.read_text() + toml)

    def ask(self, **arguments):
        with Retriever(self.config.store) as retriever:
            return retriever.recommend(**arguments)

    def cli(self, *words):
        """Run a command in this process, where it shares the `spark` fixture's session."""
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = cli.main([*map(str, words), "--json", "--config", str(self.file)])
        return Reply(status, out.getvalue(), err.getvalue())
