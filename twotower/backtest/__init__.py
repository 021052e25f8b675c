"""`twotower evaluate`: hide the log's last days, build on the rest, and score the lists.

This package is that one command: it cuts the log and runs builds, with Spark. The metrics and
baselines that it scores with are in `evaluation/`, which the gate and the ranker use too.

The first config decides what is hidden, what each event is worth and what a list may not hold.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np

from twotower.backtest.hidden import Hidden, hide
from twotower.backtest.list_file import ListReader
from twotower.backtest.notes import notes_on_setup
from twotower.backtest.rivals import from_file, list_lengths, served, tuned_baselines
from twotower.backtest.scratch import build, in_scratch, scratch_folder
from twotower.config import Config
from twotower.errors import InputError
from twotower.evaluation.holdout import ListRules
from twotower.evaluation.metrics import MIN_USERS
from twotower.evaluation.results import RivalLists, compare
from twotower.evaluation.segments import score_part, standard_parts
from twotower.pipeline import Pipeline
from twotower.spark import short_failures
from twotower.times import iso, now
from twotower.version.quality import Evaluation, RivalKind

NAME = "twotower"


def backtest(
    config: Config,
    others: Mapping[str, Config],
    list_files: Sequence[str],
    days: float | None,
    as_of: datetime | None,
    scratch: str | None,
    pipeline: Pipeline,
) -> Evaluation:
    """`others` and `list_files` are further rivals, by the names that the results give them."""
    readers = {name: ListReader(name, config.events) for name in list_files}
    with scratch_folder(scratch) as folder:
        config = in_scratch(config, folder, as_of)
        with pipeline.watch("hide"), short_failures("evaluate"):
            hidden = hide(config, days, as_of or now(), folder / "events")
        _check_enough(len(hidden.sample), hidden, "earlier ones too")
        user_ids = hidden.sample["user_id"].to_pylist()
        in_files = {name: reader.lists(user_ids) for name, reader in readers.items()}

        version, stats = build(config, hidden, pipeline)
        items, rules = version.items, ListRules.of(version.folder, version.spec)
        users = hidden.users(version, rules)
        _check_enough(len(users), hidden, "a history, and then took an item that a list may hold")
        with pipeline.watch("score"):
            ours = served(version, users, items)
            rivals = tuned_baselines(version, stats, rules, hidden, users)
        notes = list(notes_on_setup(config, version, rules, hidden, users))
        parts = list(standard_parts(users, rules.types))

        scored_ids = [user.user_id for user in users]
        for name, other in others.items():
            built, _ = build(in_scratch(other, folder, as_of), hidden, pipeline)
            lists = served(built, users, items)
            rivals.append(RivalLists(name, RivalKind.CONFIG, "Built from this config.", lists))
            if len(missing := np.flatnonzero(built.users.ids.rows(scored_ids) < 0)):
                notes.append(f"{name} does not know {len(missing):,} of the scored users.")
        for name, found in in_files.items():
            rival, part, file_notes = from_file(name, found, users, items)
            rivals.append(rival)
            parts.append(part)
            notes += file_notes

        ks, deciding = list_lengths(stats.catalog.items, rivals)
        if deciding != ks:
            notes.append(
                f"Better, level and worse go by recall up to k = {deciding[-1]}. Of "
                f"{stats.catalog.items:,} items, a longer list holds too many to tell much."
            )
        targets = [user.target_ids(items) for user in users]
        segments = (score_part(p, users, items, (NAME, ours), rivals, ks, deciding) for p in parts)
        return Evaluation(
            hidden_from=hidden.start,
            last_event=hidden.last_event,
            days=hidden.days,
            items=stats.catalog.items,
            visible_events=stats.events.count,
            hidden_events=hidden.events,
            new_users=hidden.new_users,
            overall=compare(NAME, ours, rivals, targets, ks, deciding),
            segments=list(filter(None, segments)),
            notes=notes,
        )


def _check_enough(users: int, hidden: Hidden, have: str) -> None:
    if users < MIN_USERS:
        raise InputError(
            f"Of the users with events from {iso(hidden.start)} to {iso(hidden.last_event)}, "
            f"{users} have {have}. Scoring takes {MIN_USERS}.\n"
            "Give more --days. If a few stray events come long after the rest, end the log before "
            "them with --as-of."
        )
