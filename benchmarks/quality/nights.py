"""Running twotower on a split, as a user would: a config, the command line and a Retriever."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from benchmarks.quality.protocols import K, Split
from twotower import Retriever, cli
from twotower.serving.request import Request
from twotower.version.manifest import Manifest
from twotower.version.store import Store

ROLES = {"text": ["title"], "categorical": ["categories", "brand"], "numeric": ["price"]}


def write_project(folder: Path, split: Split, more: str = "") -> Path:
    events, items = split.events, split.items
    folder.mkdir(exist_ok=True)
    events.to_parquet(folder / "events.parquet", index=False)
    items.to_parquet(folder / "items.parquet", index=False)
    lines = ['store = "store"', "[serve]", f"exclude_seen = {json.dumps(split.exclude_seen)}"]
    lines += ["[events]", 'path = "events.parquet"']
    if split.types:
        lines += ['type = "type"', *(f"types.{name} = {w}" for name, w in split.types.items())]
    lines += ["[catalog]", 'path = "items.parquet"', 'filterable = ["wanted"]']
    lines += [f"{r} = {json.dumps([c for c in cs if c in items])}" for r, cs in ROLES.items()]
    (folder / "twotower.toml").write_text("\n".join([*lines, more]))
    return folder


def night(project: Path, as_of: pd.Timestamp, *options: str) -> Manifest:
    """The version that was built, whatever the gate made of it. Nights share one Spark session."""
    words = ["run", "--as-of", as_of.isoformat(), "--config", str(project / "twotower.toml")]
    with redirect_stdout(sys.stderr):
        if cli.main([*words, *options]) not in (0, 3):
            sys.exit(1)
    store = Store(project / "store")
    return store.manifest(max(store.names()))


def measure(project: Path, manifest: Manifest, split: Split) -> dict[str, float]:
    where = None if split.items.wanted.all() else {"wanted": True}
    requests = [Request(user_id=user, k=K, where=where) for user in split.targets.index]
    with Retriever(project / "store", manifest.plan.version) as retriever:
        figures = split.score([found.item_ids for found in retriever.recommend_batch(requests)])
    return figures | {"train_seconds": manifest.seconds["train"]}


def one_night(folder: Path, split: Split, more: str = "") -> dict[str, float]:
    write_project(folder, split, more)
    as_of = split.events.timestamp.max() + pd.Timedelta(seconds=1)
    return measure(folder, night(folder, as_of), split)
