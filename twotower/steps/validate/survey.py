"""What the report shows of a trial beyond the checks: bands, coverage, change and examples."""

import numpy as np

from twotower.steps.held_out import titles
from twotower.steps.validate.trial import Lists, Trial
from twotower.store.records import Facts

BANDS = ("Top 1%", "Next 9%", "The rest", "New, with no events")
TOP = 10  # shares are of each list's head, which is what people see
EXAMPLES, SHOWN = 4, 6


def survey(trial: Trial, lists: Lists, live_lists: Lists | None) -> Facts:
    if not lists:
        return {}
    rows = [trial.candidate.items.rows(list(ids)) for ids in lists]
    facts = {
        "k": trial.k,
        "users": len(lists),
        "bands": _bands(trial, rows),
        "covered": len(np.unique(np.concatenate(rows))),
        "examples": _examples(trial, lists),
    }
    if live_lists:
        pairs = zip(lists, live_lists, strict=True)
        new = [len({*ours[:TOP]} - {*theirs[:TOP]}) / len(ours[:TOP]) for ours, theirs in pairs]
        facts["changed"] = float(np.mean(new))
    return facts


def _bands(trial: Trial, lists: list[np.ndarray]) -> list[Facts]:
    """Bands go by last week's events, among the items that have any events."""
    sold = trial.by_sales
    band = np.full(len(trial.events), 3, np.int8)
    band[sold] = np.searchsorted(
        np.ceil([len(sold) / 100, len(sold) / 10]), range(len(sold)), "right"
    )
    wanted = [example.targets for example in trial.examples]
    found = np.concatenate(list(map(np.isin, wanted, lists)))
    targets = band[np.concatenate(wanted)]
    shown = band[np.concatenate([rows[:TOP] for rows in lists])]
    return [
        {
            "name": name,
            "items": int((band[sold] == i).sum())
            if i < 3
            else trial.candidate.lists.items - len(sold),
            "targets": int((targets == i).sum()),
            "recall": float(found[targets == i].mean()) if (targets == i).any() else None,
            "events": float((targets == i).mean()),
            "shown": float((shown == i).mean()),
        }
        for i, name in enumerate(BANDS)
    ]


def _examples(trial: Trial, lists: Lists) -> list[Facts]:
    """The newest users, whatever their lists look like, with no user ids."""
    people = [
        {
            "history": trial.ids(example.history[-SHOWN:][::-1]),
            "recommended": list(ids[:SHOWN]),
            "next": trial.ids(example.targets[:SHOWN]),
        }
        for example, ids in zip(trial.examples[:EXAMPLES], lists, strict=False)
    ]
    named = titles(trial.candidate, [i for one in people for ids in one.values() for i in ids])
    return [
        {key: [named.get(i, i)[:200] for i in ids] for key, ids in one.items()} for one in people
    ]
