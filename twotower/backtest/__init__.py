"""`twotower evaluate`: hide the log's last days, build on the rest, and score the lists.

The first config decides what is hidden, what each event is worth and what a list may not hold.
"""

import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np

from twotower.backtest.hidden import Hidden, hide
from twotower.backtest.list_file import ListReader
from twotower.config import Config
from twotower.config.inputs import DATE
from twotower.config.section import resolve
from twotower.errors import InputError
from twotower.evaluation.baselines import baseline_lists, tuned_on_last_period
from twotower.evaluation.holdout import HeldOutUser, ListRules
from twotower.evaluation.metrics import MIN_USERS
from twotower.evaluation.results import ItemLists, RivalLists, compare
from twotower.evaluation.segments import Part, of_users, score_part, standard_parts
from twotower.pipeline import Pipeline
from twotower.run import Run
from twotower.serving.request import Request
from twotower.serving.version import Version, open_version
from twotower.spark import short_failures
from twotower.steps.plan import plan_night
from twotower.store.folder import Folder
from twotower.tables.files import newest_snapshot
from twotower.times import DAY, iso, now, to_micros
from twotower.version import files
from twotower.version.ids import Ids
from twotower.version.quality import Evaluation, RivalKind
from twotower.version.sequences import read_sequences
from twotower.version.stats import PrepareStats

log = logging.getLogger("twotower")
NAME = "twotower"
KS = (10, 20, 50, 100)
K = max(KS)
BATCH = 1000
WORTH_A_NOTE = 0.05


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
    with _scratch_folder(scratch) as folder:
        config = _in_scratch(config, folder, as_of)
        with pipeline.watch("hide"), short_failures("evaluate"):
            hidden = hide(config, days, as_of or now(), folder / "events")
        _check_enough(len(hidden.sample), hidden, "earlier ones too")
        user_ids = hidden.sample["user_id"].to_pylist()
        in_files = {name: reader.lists(user_ids) for name, reader in readers.items()}

        version, stats = _build(config, hidden, pipeline)
        items, rules = version.items, ListRules.of(version.folder, version.spec)
        users = hidden.users(version, rules)
        _check_enough(len(users), hidden, "a history, and then took an item that a list may hold")
        with pipeline.watch("score"):
            ours = _served(version, users, items)
            rivals = _baselines(version, stats, rules, hidden, users)
        notes = list(_notes(config, version, rules, hidden, users))
        parts = list(standard_parts(users, rules.types))

        for name, other in others.items():
            built, _ = _build(_in_scratch(other, folder, as_of), hidden, pipeline)
            lists = _served(built, users, items)
            rivals.append(RivalLists(name, RivalKind.CONFIG, "Built from this config.", lists))
            if len(missing := np.flatnonzero(built.users.ids.rows(_ids(users)) < 0)):
                notes.append(f"{name} does not know {len(missing):,} of the scored users.")
        for name, found in in_files.items():
            rival, part, file_notes = _from_file(name, found, users, items)
            rivals.append(rival)
            parts.append(part)
            notes += file_notes

        # A file of very short lists is also compared at their own length.
        ks = sorted({*KS, *(r.length for r in rivals if r.length and r.length < min(KS))})
        segments = (score_part(part, users, items, (NAME, ours), rivals, ks) for part in parts)
        return Evaluation(
            hidden_from=hidden.start,
            last_event=hidden.last_event,
            days=hidden.days,
            items=stats.catalog.items,
            visible_events=stats.events.count,
            hidden_events=hidden.events,
            new_users=hidden.new_users,
            overall=compare(NAME, ours, rivals, [user.target_ids(items) for user in users], ks),
            segments=list(filter(None, segments)),
            notes=notes,
        )


@contextmanager
def _scratch_folder(parent: str | None) -> Iterator[Folder]:
    try:
        location = resolve(parent or tempfile.gettempdir(), Path())
    except ValueError as error:
        raise InputError(f"--scratch: {error}.") from None
    folder = (Folder(location) / f"twotower-evaluate-{uuid.uuid4().hex}").make()
    try:
        if folder.is_local:  # it holds a copy of the log
            Path(folder.path).chmod(0o700)
        yield folder
    finally:
        folder.delete()


def _in_scratch(config: Config, folder: Folder, as_of: datetime | None) -> Config:
    """Nothing is ever live in this store, so no build starts from towers that saw hidden events."""
    events = config.events
    if events.path and (day := events.is_dated and (as_of or newest_snapshot(events))):
        # One snapshot of the log gives both parts. A dated catalogue stays that of the cut.
        events = events.model_copy(update={"path": events.path.replace(DATE, f"{day:%Y-%m-%d}")})
    places = {"store": (folder / "store").url, "workdir": (folder / "work").url, "export": None}
    return config.model_copy(update={"events": events, **places})


def _check_enough(users: int, hidden: Hidden, have: str) -> None:
    if users < MIN_USERS:
        raise InputError(
            f"Of the users with events from {iso(hidden.start)} to {iso(hidden.last_event)}, "
            f"{users} have {have}. Scoring takes {MIN_USERS}.\n"
            "Give more --days. If a few stray events come long after the rest, end the log before "
            "them with --as-of."
        )


def _build(config: Config, hidden: Hidden, pipeline: Pipeline) -> tuple[Version, PrepareStats]:
    log.info("Building on the events before %s", iso(hidden.start))
    try:
        run = Run(config, plan_night(config, hidden.start))
    except InputError as error:
        raise InputError(
            f"{error}\nThe build stands at {iso(hidden.start)}, and reads the snapshots of that "
            "day. --days moves it."
        ) from None
    pipeline.build(run)
    stats = run.store.fetch(run.plan.version).manifest.stats.prepare
    return open_version(run.store, run.plan.version), stats


def _ids(users: Sequence[HeldOutUser]) -> list[str]:
    return [user.user_id for user in users]


def _served(version: Version, users: Sequence[HeldOutUser], items: Ids) -> ItemLists:
    """What a caller gets who gives a user id. `items` are the first config's."""
    lists = []
    for first in range(0, len(users), BATCH):
        requests = [
            Request(user_id=user.user_id, k=K, exclude=items.names(user.excluded))
            for user in users[first : first + BATCH]
        ]
        lists += [result.item_ids for result in version.recommend_batch(requests)]
    return lists


def _baselines(
    version: Version,
    stats: PrepareStats,
    rules: ListRules,
    hidden: Hidden,
    users: Sequence[HeldOutUser],
) -> list[RivalLists]:
    end = to_micros(hidden.start)
    period = min(round(hidden.days * DAY), (end - stats.events.first_time) // 2)
    visible = partial(read_sequences, version.folder / files.SEQUENCES)
    signals, baselines = tuned_on_last_period(visible, rules, end, period, K)
    return baseline_lists(signals, baselines, users, K, version.items.names)


def _from_file(
    name: str, found: dict[str, list[str]], users: Sequence[HeldOutUser], items: Ids
) -> tuple[RivalLists, Part, list[str]]:
    """The file as a rival, the part of the users that it has, and notes on it."""
    lists = []
    for user in users:
        excluded = set(items.names(user.excluded))
        lists.append([item for item in found.get(user.user_id, []) if item not in excluded][:K])
    has_list = np.array([user.user_id in found for user in users])
    length = max(map(len, found.values()))
    notes = [f"{name} is a fair rival only if its lists were made before the hidden days."]
    if missing := int((~has_list).sum()):
        notes.append(f"{name} has no list for {missing:,} of the scored users. They count as 0.")
    if length < K:
        notes.append(f"{name} has at most {length} items a user. No lead at a higher k counts.")
    unknown = items.rows([item for ids in lists for item in ids]) < 0
    if unknown.sum() > WORTH_A_NOTE * len(unknown):
        notes.append(f"{unknown.mean():.0%} of the item ids in {name} are not in the catalogue.")
    return (
        RivalLists(name, RivalKind.FILE, "The lists in this file.", lists, length),
        of_users(f"users in {name}", "Only users that the file has a list for.", users, has_list),
        notes,
    )


def _notes(
    config: Config, version: Version, rules: ListRules, hidden: Hidden, users: list[HeldOutUser]
) -> Iterator[str]:
    if not hidden.is_everyone:
        yield "The scored users are a random sample."
    if (share := hidden.share_unlisted(version, rules)) > WORTH_A_NOTE:
        yield f"{share:.0%} of the hidden events do not count: their items were not listed."
    if rules.exclude_seen:
        with_repeats = hidden.users(version, replace(rules, exclude_seen=False))
        kept, taken = (sum(len(user.targets) for user in each) for each in (users, with_repeats))
        if (share := 1 - kept / taken) > WORTH_A_NOTE:
            yield (
                f"{share:.0%} of the items that users took do not count: they had had them before, "
                "and [serve] exclude_seen rules those out. Where people buy again, set it to false."
            )
    if any(source and not source.is_dated for source in (config.catalog, config.users)):
        yield (
            "The catalogue or the users' table has no {date} in its path, so the build read "
            "today's. A column that sums up recent sales would give the hidden days away."
        )
    if config.rank and not version.ranker:
        yield "The ranker did not beat plain retrieval, so the version was built without it."
