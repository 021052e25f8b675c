"""A day on which the trends move: one night, then an update every half hour from 09:00 to 18:00."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from benchmarks.quality.nights import night
from benchmarks.quality.protocols import METRICS, K
from twotower import Retriever, cli
from twotower.evaluation.metrics import measure

STEP, STEPS, FIRST = pd.Timedelta(minutes=30), 18, pd.Timedelta(hours=9)
SAMPLE = 150  # of each half hour's events


def one_day(folder: Path, log: pd.DataFrame, day: pd.Timestamp) -> Iterator[dict]:
    """The night reads the week before, and no catalogue. Each request knows its user's past."""
    log = log[log.timestamp.between(day - pd.Timedelta(days=7), day + pd.Timedelta(days=1))]
    log = log[["user_id", "item_id", "timestamp"]].reset_index(drop=True)
    positions = log.groupby("user_id").indices

    def during(start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        return log[log.timestamp.between(start, end, "left")]

    (folder / "events").mkdir(parents=True)
    config = folder / "twotower.toml"
    config.write_text('store = "store"\n[events]\npath = "events"\n')
    log[log.timestamp < day].to_parquet(folder / "events/night.parquet", index=False)
    night(folder, day)
    lists: dict[str, list[list[str]]] = {"updates": [], "night alone": [], "bestsellers": []}
    targets, delivered = [], day
    with Retriever(folder / "store") as live, Retriever(folder / "store") as stale:
        stale.close()  # it still answers, but follows no update
        for now in pd.date_range(day + FIRST, periods=STEPS, freq=STEP):
            during(delivered, now).to_parquet(folder / f"events/{now:%H%M}.parquet", index=False)
            delivered = now
            with redirect_stdout(sys.stderr):
                if cli.main(["update", "--as-of", now.isoformat(), "--config", str(config)]):
                    sys.exit(1)
            live.refresh()
            sellers, coming = (
                during(now - STEP, now).item_id.value_counts(),
                during(now, now + STEP),
            )
            for event in coming.sample(min(SAMPLE, len(coming)), random_state=0).itertuples():
                past = log.iloc[positions[event.user_id]]
                past = past[past.timestamp < event.timestamp]
                if event.item_id in (seen := set(past.item_id)):
                    continue
                session, at = past[past.timestamp >= now], event.timestamp
                lists["updates"].append(_ask(live, session, at, event.user_id))
                lists["night alone"].append(_ask(stale, past, at))
                lists["bestsellers"].append(list(sellers.index[~sellers.index.isin(seen)][:K]))
                targets.append({event.item_id: 1})
    for name, ranked in lists.items():
        figures = measure(ranked, targets, (10, K))
        means = {metric: round(float(figures[metric].mean()), 4) for metric in METRICS}
        yield {"model": name, "events": len(targets)} | means


def _ask(
    retriever: Retriever, events: pd.DataFrame, at: pd.Timestamp, user: str | None = None
) -> list[str]:
    history, times = list(events.item_id), list(events.timestamp)
    return retriever.recommend(history, times=times, user_id=user, at=at, k=K).item_ids
