"""The rank step: train the ranker on one holdout's users, and ship it if it wins on the gate's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np

from twotower.evaluation.comparison import GATE_USERS
from twotower.evaluation.holdout import HeldOutUser, ListRules, newest_held_out
from twotower.evaluation.metrics import MIN_USERS, mean_ndcg
from twotower.index.exact import Hits
from twotower.run import VERSION, Run
from twotower.serving.ranking.features import RankerFeatures
from twotower.serving.ranking.ranker import Ranker
from twotower.serving.version import Version
from twotower.store.folder import Folder
from twotower.version.activity import RecentEvents
from twotower.version.ranker import FeatureWindows, RankerRecord, write_ranker
from twotower.version.sequences import Holdout
from twotower.version.stats import RankStats

TRAINING_USERS = 5000
MIN_JUDGING_USERS = 100
BATCH = 256
TREES = 120
HALF_LIFE = 0.4  # a user's weight halves over this share of the users, who come newest first
RETRIEVAL_WEIGHT = 0.5
WINDOWS = FeatureWindows(
    recent_events=200,
    seed_items=50,
    users_per_seed=50,
    neighbours=200,
    events_per_neighbour=200,
    log_shares=[1 / 256, 1 / 64, 1 / 16, 1 / 4, 1],
)
PARAMETERS = {
    "objective": "lambdarank",
    "learning_rate": 0.1,
    "num_leaves": 4,
    "extra_trees": True,
    "max_bin": 63,
    "min_data_in_leaf": 200,
    "lambda_l2": 10,
    "feature_fraction": 0.5,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
TOO_FEW = RankStats(
    shipped=False,
    message="Too few events are held out to train one, so the version goes out without it.",
)


class Retrieved(NamedTuple):
    user: HeldOutUser
    vector: np.ndarray
    hits: Hits


def rank(run: Run, out: Folder) -> RankStats:
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        # The version is not published yet, so its files are gathered from the steps' folders.
        for name, file in run.version_files().items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).symlink_to(file)
        version = Version(Path(scratch), run.plan)
        rules = ListRules.of(version.folder, version.spec)
        if (ranker := fit(version, rules)) is None:
            return TOO_FEW
        stats = _judge(version, ranker, rules)
    if stats.shipped:
        with (out / VERSION).writing() as folder:
            write_ranker(folder, ranker.record)
    return stats


def fit(version: Version, rules: ListRules) -> Ranker | None:
    """None if too few users' candidates hold an item that they went on to take."""
    events = RecentEvents(version.folder)
    features = RankerFeatures(version.vectors, events, version.categories, WINDOWS)
    values, labels, heaviest = [], [], []
    gains = np.unique(np.append(0, version.types.weights.clip(0)))  # a label is a position here
    users = newest_held_out(version.folder, Holdout.RANKER, TRAINING_USERS, rules)
    for user, vector, hits in _retrieve(version, users, rules):
        if (taken := np.isin(hits.rows, user.targets)).any():
            # From the log as it stood then. Today's popularity would not explain what was taken,
            # and the trees would learn to ignore it.
            table = features.table(user.liked, vector, hits, user.at)
            values.append(np.stack(list(table.values()), axis=1, dtype=np.float32))
            gain = user.weights.take(user.targets.searchsorted(hits.rows), mode="clip") * taken
            labels.append(gains.searchsorted(gain))
            heaviest.append(gain.max())
    if len(labels) < MIN_USERS:
        return None
    sizes = list(map(len, labels))
    weights = np.array(heaviest) * 0.5 ** (np.linspace(0, 1, len(labels)) / HALF_LIFE)
    rows = np.concatenate(values)
    data = lightgbm.Dataset(
        rows,
        np.concatenate(labels),
        weight=(weights / weights.mean()).repeat(sizes),
        group=sizes,
        init_score=RETRIEVAL_WEIGHT * rows[:, list(table).index("score")],
    )
    # Few users are held out, and trees that may only rise with a feature need far fewer.
    parameters = PARAMETERS | {
        "monotone_constraints": [1] * len(table),
        "label_gain": gains.tolist(),
    }
    trees = lightgbm.train(parameters, data, TREES).model_to_string()
    record = RankerRecord(
        features=list(table), trees=trees, retrieval_weight=RETRIEVAL_WEIGHT, windows=WINDOWS
    )
    return Ranker(features, record)


def _retrieve(version: Version, users: list[HeldOutUser], rules: ListRules) -> Iterator[Retrieved]:
    for first in range(0, len(users), BATCH):
        batch = users[first : first + BATCH]
        requests = [user.request(version.items, version.spec.candidates, rules) for user in batch]
        queries = version.queries([version.resolve(request) for request in requests])
        yield from map(Retrieved, batch, (q.vector for q in queries), version.search(queries))


def _judge(version: Version, ranker: Ranker, rules: ListRules) -> RankStats:
    users = newest_held_out(version.folder, Holdout.GATE, GATE_USERS, rules)
    if len(users) < MIN_USERS:
        return TOO_FEW
    # The ranker relies on what sells now, so it is judged on the newest third of the users.
    users = users[: max(MIN_JUDGING_USERS, len(users) // 3)]
    retrieved, reordered = [], []
    for user, vector, hits in _retrieve(version, users, rules):
        retrieved.append(hits.rows.tolist())
        reordered.append(ranker.reorder(user.liked, vector, hits, len(hits.rows)).rows.tolist())
    targets = [user.target_rows() for user in users]
    plain, ranked = (mean_ndcg(lists, targets, 10) for lists in (retrieved, reordered))
    shipped = ranked > plain
    message = f"NDCG@10 is {ranked:.3f} with it and {plain:.3f} without"
    message += "." if shipped else ", so the version goes out without it."
    return RankStats(shipped=shipped, message=message, ndcg=ranked, plain=plain)
