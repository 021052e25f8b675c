"""Train the ranker on one sample of held-out users, and ship it if it wins on the gate's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np

from twotower.index.exact import Hits
from twotower.run import VERSION, Run
from twotower.serving.activity import Activity
from twotower.serving.crosses import Crosses
from twotower.serving.ranker import TRUST, Ranker
from twotower.serving.version import Version
from twotower.steps.held_out import Example, newest_examples
from twotower.steps.publish import version_files
from twotower.steps.validate.quality import MIN_USERS
from twotower.steps.validate.trial import USERS
from twotower.store.folder import Folder
from twotower.store.records import Facts

EXAMPLES = 5000
JUDGES = 100
BATCH = 256
TREES = 120
HALF_LIFE = 0.4  # of an example's weight, as a share of the examples, which come newest first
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


class Retrieved(NamedTuple):
    example: Example
    user: np.ndarray
    hits: Hits


def rank(run: Run, out: Folder) -> Facts:
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        for name, file in version_files(run).items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).symlink_to(file)
        version = Version(Path(scratch), run.plan)
        ranker = fit(version)
        facts = _judge(version, ranker)
    if ranker and facts["shipped"]:
        with (out / VERSION).writing() as folder:
            ranker.save(folder)
    return facts


def fit(version: Version) -> Ranker | None:
    """None if too few users' candidates hold an item that they went on to take."""
    crosses = Crosses(version.vectors, Activity(version.folder), version.categories)
    values, labels = [], []
    for example, user, hits in _retrieve(version, "rank", EXAMPLES):
        if (taken := np.isin(hits.rows, example.targets)).any():
            # As the log stood then: with today's figures it learns to distrust what sells now.
            table = crosses.table(example.history, user, hits, int(example.at.astype(np.int64)))
            values.append(np.stack(list(table.values()), axis=1, dtype=np.float32))
            labels.append(taken)
    if len(labels) < MIN_USERS:
        return None
    sizes = list(map(len, labels))
    weights = 0.5 ** (np.linspace(0, 1, len(labels)) / HALF_LIFE)
    rows = np.concatenate(values)
    data = lightgbm.Dataset(
        rows,
        np.concatenate(labels),
        weight=(weights / weights.mean()).repeat(sizes),
        group=sizes,
        init_score=TRUST * rows[:, list(table).index("score")],
    )
    # Few users are held out, and trees that may only rise with a feature need far fewer.
    parameters = PARAMETERS | {"monotone_constraints": [1] * len(table)}
    return Ranker(crosses, list(table), lightgbm.train(parameters, data, TREES).model_to_string())


def _retrieve(version: Version, holdout: str, limit: int) -> Iterator[Retrieved]:
    settings = version.plan.settings
    assert settings.rank
    seen, k = settings.serve.exclude_seen, settings.rank.candidates
    examples = newest_examples(version.folder, holdout, limit, seen)
    for first in range(0, len(examples), BATCH):
        batch = examples[first : first + BATCH]
        requests = [example.request(version.items, k, seen) for example in batch]
        queries = version.queries([version.resolve(request) for request in requests])
        yield from map(Retrieved, batch, (q.vector for q in queries), version.search(queries))


def _judge(version: Version, ranker: Ranker | None) -> Facts:
    pairs = []
    for example, user, hits in _retrieve(version, "gate", USERS) if ranker else ():
        assert ranker
        ranked = ranker.reorder(example.history, user, hits, len(hits.rows))
        pairs.append([ndcg(each.rows, example.targets) for each in (hits, ranked)])
    if len(pairs) < MIN_USERS:
        why = "too few held-out events to train and judge one"
        return {"shipped": False, "message": f"{why}, so the version goes out without it"}
    # A ranker leans on what sells now, so it is for the newest users to judge it.
    pairs = pairs[: max(JUDGES, len(pairs) // 3)]
    plain, better = np.mean(pairs, axis=0).tolist()
    message = f"NDCG@10 is {better:.3f} with it and {plain:.3f} without"
    if better <= plain:
        message += ", so the version goes out without it"
    return {"shipped": better > plain, "message": message, "ndcg": better, "plain": plain}


def ndcg(rows: np.ndarray, targets: np.ndarray) -> float:
    """At 10."""
    gains = 1 / np.log2(np.arange(2, 12))
    return float(
        gains[np.flatnonzero(np.isin(rows[:10], targets))].sum() / gains[: len(targets)].sum()
    )
