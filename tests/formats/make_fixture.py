"""Build the fixture of a store format, with the installed twotower, which must write that format.

    python tests/formats/make_fixture.py /srv/shop tests/formats/format-1.tar.gz

The folder must be new. Its path is recorded in the store, so choose a neutral one. The archive
holds the project (config, inputs, store, exports) and `answers.json`: what each version answered.
"""

import json
import os
import sys
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from twotower import Retriever, cli

START = pd.Timestamp("2024-01-01", tz="UTC")
NIGHTS = ("2024-02-05", "2024-02-06")
ITEMS, USERS, SELLERS = 600, 1500, 150
CONFIG = """\
store = "store"
[events]
path = "events.parquet"
context = ["device"]
[catalog]
path = "items.parquet"
text = ["title"]
categorical = ["seller"]
numeric = ["price"]
filterable = ["in_stock", "price", "region", "sizes", "added"]
[users]
path = "users.parquet"
categorical = ["club"]
numeric = ["age"]
[model]
dim = 8
[train]
epochs = 4
[index]
exact_up_to = 0
k = 50
[rank]
candidates = 300
[export]
k = 2
"""
REQUESTS = [
    {"user_id": "u1"},
    {"user_id": "u2", "rank": False},
    {"user_id": "u3", "exact": True, "exclude_seen": False},
    {"user_id": "nobody", "context": {"device": "app", "club": "c1", "age": 30}},
    {"history": ["00007", "00003", "nowhere"], "reasons": True},
    {"history": ["00007"], "times": ["2024-02-01T09:00Z"], "at": "2024-02-01T09:05Z"},
    {"similar_to": "00011", "max_per": {"seller": 1}},
    {"user_id": "u4", "diversity": 0.5, "exclude": ["00004"]},
    {"user_id": "u5", "where": {"in_stock": True, "price": {"gte": 3, "lt": 9}}},
    {"user_id": "u5", "where": {"region": ["EU", "Malmo\u0308"]}},
    {"user_id": "u5", "where": {"sizes": 8.5}},
    {"user_id": "u5", "where": {"sizes": {"gt": 9}}},
    {"user_id": "u5", "where": {"added": {"lt": "2023-02-01"}}},
]


def make_items() -> pd.DataFrame:
    numbers = np.arange(ITEMS)
    return pd.DataFrame(
        {
            "item_id": [f"{n:05}" for n in numbers],
            "title": "a thing",
            "seller": [f"seller {n % SELLERS}" for n in numbers],
            "price": 1.0 + numbers % 17,
            "in_stock": numbers % 5 != 0,
            "region": np.array(["EU", "US", "Malmo\u0308"])[numbers % 3],
            "sizes": [[[8.5], [9.0, 10.0], [100.0], []][n % 4] for n in numbers],
            "added": pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(numbers % 90, "D"),
        }
    )


def make_events(items: pd.DataFrame) -> pd.DataFrame:
    """Users go back to a seller that they know, which the ranker learns and small towers cannot."""
    random = np.random.default_rng(0)
    bought = random.integers(ITEMS, size=(USERS, 6))
    for place in (3, 4, 5):
        earlier = bought[np.arange(USERS), random.integers(place, size=USERS)]
        bought[:, place] = (earlier + SELLERS * random.integers(1, 4, size=USERS)) % ITEMS
    seconds = np.sort(random.integers(40 * 86400, size=(USERS, 6))).ravel()
    return pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in np.arange(USERS).repeat(6)],
            "item_id": items.item_id.to_numpy()[bought.ravel()],
            "timestamp": START + pd.to_timedelta(seconds, "s"),
            "device": random.choice(["web", "app"], USERS * 6),
        }
    )


def build(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.chdir(folder)
    Path("twotower.toml").write_text(CONFIG)
    items, users = make_items(), np.arange(USERS)
    make_events(items).to_parquet("events.parquet")
    attributes = {"club": [f"c{user % 4}" for user in users], "age": 20.0 + users % 50}
    pd.DataFrame({"user_id": [f"u{user}" for user in users], **attributes}).to_parquet(
        "users.parquet"
    )
    answers = {}
    for night, listed in zip(NIGHTS, (items, items[4:]), strict=True):
        listed.to_parquet("items.parquet", index=False)
        assert cli.main(["run", "--as-of", night]) == 0
        with Retriever("store") as retriever:
            assert retriever.current.ranker
            results = [retriever.recommend(k=10, **request).as_dict() for request in REQUESTS]
            answers[retriever.version] = list(zip(REQUESTS, results, strict=True))
    Path("answers.json").write_text(json.dumps(answers))


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    folder, archive = (Path(word).absolute() for word in sys.argv[1:])
    os.environ["LOGNAME"] = "shop"
    with mock.patch("socket.gethostname", lambda: "builder"):
        build(folder)
    with tarfile.open(archive, "w:gz") as tar:
        for path in sorted(folder.iterdir()):
            if path.name != "work":
                tar.add(path, path.name, filter=anonymous)
