"""What a team would try before a neural model. Each gives a ranking for every target user."""

import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from benchmarks.quality.protocols import K, Split
from twotower.evaluation.baselines import (
    HALF_LIVES,
    TUNING_USERS,
    baseline_lists,
    tune,
    tuned_on_last_period,
)
from twotower.evaluation.holdout import ListRules, held_out_user, held_out_users
from twotower.evaluation.signals import Signals
from twotower.event_types import EventTypes
from twotower.version.sequences import Sequences
from twotower.version.users import History

PEERS = Path(".tools/rectools").absolute()  # RecTools needs numpy 1
PACKAGES = ["rectools[torch]==0.19.0", "torch==2.13.0", "pyarrow<21"]


def without_a_model(split: Split, protocol: str) -> dict[str, list[list[str]]]:
    """Those of `twotower evaluate` and the gate, tuned on the visible events.

    They are tuned on the newest tenth of those, or for `last` on some users' last one.
    """
    items, events = pd.Index(split.items.item_id), split.events
    times = events.timestamp.dt.as_unit("us").astype("int64")
    flat = pd.DataFrame({"items": items.get_indexer(events.item_id), "times": times, "new": True})
    types = EventTypes(split.types)
    codes = types.codes(events.type) if types else types.or_heaviest(None, len(events))
    flat = flat.assign(types=codes, weights=types.weights[codes])
    by_user = flat.groupby(events.user_id).agg(list).sample(frac=1, random_state=0)
    log = _sequences(by_user, held=np.zeros(len(by_user)))
    rules = ListRules(split.items.wanted.to_numpy(), types, split.exclude_seen)
    end = int(times.max()) + 1
    if protocol == "last":
        hiding = _sequences(by_user, held=np.arange(len(by_user)) < TUNING_USERS)
        tuning = list(held_out_users([hiding], rules))
        baselines = tune(Signals([hiding], rules, end, HALF_LIVES), tuning, K)
        signals = Signals([log], rules, end, HALF_LIVES)
    else:
        period = end - int(times.quantile(0.9))
        signals, baselines = tuned_on_last_period(lambda: [log], rules, end, period, K)
    users = []
    for user, targets in split.targets.items():
        rows, when, kinds = (np.array(by_user.at[user, c]) for c in ("items", "times", "types"))
        past = History(rows, when, types=kinds)
        later = History(items.get_indexer(list(targets)), np.full(len(targets), end))
        users.append(held_out_user(user, past, later, rules, context={}))
    found = baseline_lists(signals, baselines, users, K, lambda rows: items[rows].tolist())
    return {rival.name: rival.lists for rival in found}


def _sequences(by_user: pd.DataFrame, held: np.ndarray) -> Sequences:
    """`held` is how many of each user's last events are held out."""
    rows = by_user.assign(held=held.astype(np.int32)).reset_index()
    return Sequences(pa.RecordBatch.from_pandas(rows))


def tf_idf(split: Split, columns: list[str]) -> list[list[str]]:
    """The summed cosine to the items of the history, over the words of these columns."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = split.items.filter(columns).fillna("").astype(str).agg(" ".join, axis=1)
    words = TfidfVectorizer().fit_transform(texts)
    return _rank(split, lambda histories: (words @ (histories @ words).T.toarray()).T)


def from_peer(split: Split, *arguments: object) -> tuple[list[list[str]], float]:
    """The rankings and the training seconds of scripts/peer.py, in the peers' environment."""
    python = PEERS / "bin" / "python"
    if not (PEERS / "installed").exists():
        venv.create(PEERS, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
        (PEERS / "installed").touch()
    with TemporaryDirectory() as scratch:
        split.events.to_parquet(Path(scratch, "events.parquet"))
        split.targets.index.to_frame().to_parquet(Path(scratch, "users.parquet"), index=False)
        command = [python, Path(__file__).parent / "scripts" / "peer.py", *map(str, arguments)]
        subprocess.run(command, cwd=scratch, check=True, stdout=sys.stderr)
        found = pd.read_parquet(Path(scratch, "found.parquet"))
    rankings = found.sort_values("rank").groupby("user_id").item_id.agg(list)
    return rankings[split.targets.index].tolist(), round(float(found.seconds.iloc[0]), 1)


def _rank(split: Split, score: Callable[[csr_array], np.ndarray]) -> list[list[str]]:
    users, items = split.targets.index, pd.Index(split.items.item_id)
    events = split.events[split.events.user_id.isin(users)]
    places = users.get_indexer(events.user_id), items.get_indexer(events.item_id)
    histories = csr_array((np.ones(len(events)), places), (len(users), len(items)))
    rankings = []
    for first in range(0, len(users), 512):
        seen = histories[first : first + 512]
        allowed = (seen.toarray() == 0) & split.items.wanted.to_numpy()
        losses = np.where(allowed, -score(seen), np.inf)
        best = np.argpartition(losses, K)[:, :K]
        best = np.take_along_axis(best, np.take_along_axis(losses, best, 1).argsort(), 1)
        rankings += items.to_numpy()[best].tolist()
    return rankings
