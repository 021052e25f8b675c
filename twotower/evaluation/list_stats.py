"""What the report shows of the held-out users' lists: popularity, coverage, change and examples."""

import numpy as np

from twotower.evaluation.comparison import Comparison, ItemLists
from twotower.version.list_stats import ExampleUser, ListStats, PopularityBand

BANDS = ("Top 1%", "Next 9%", "The rest", "No events yet")
TOP = 10  # shares are of each list's first items, which are what people see
EXAMPLE_USERS, EXAMPLE_ITEMS, TITLE_LENGTH = 4, 6, 200


def describe_lists(
    comparison: Comparison, lists: ItemLists, live_lists: ItemLists | None
) -> ListStats | None:
    if not lists:
        return None
    rows = [comparison.candidate.items.rows(ids) for ids in lists]
    changed = None
    if live_lists:
        pairs = zip(lists, live_lists, strict=True)
        new = [len({*ours[:TOP]} - {*theirs[:TOP]}) / len(ours[:TOP]) for ours, theirs in pairs]
        changed = float(np.mean(new))
    return ListStats(
        k=comparison.k,
        users=len(lists),
        bands=_bands(comparison, rows),
        covered=len(np.unique(np.concatenate(rows))),
        changed=changed,
        examples=_examples(comparison, lists),
    )


def _bands(comparison: Comparison, lists: list[np.ndarray]) -> list[PopularityBand]:
    """The items that have events are split by last week's events. The others make the last band."""
    sold = comparison.bestsellers.rows
    band_of = np.full(len(comparison.bestsellers.event_counts), len(BANDS) - 1, np.int8)
    band_ends = np.ceil([len(sold) / 100, len(sold) / 10])
    band_of[sold] = np.searchsorted(band_ends, range(len(sold)), "right")
    sizes = np.bincount(band_of[sold], minlength=len(BANDS))
    sizes[-1] = comparison.candidate.index.items - len(sold)

    targets = [user.targets for user in comparison.users]
    was_found = np.concatenate(list(map(np.isin, targets, lists)))
    target_bands = band_of[np.concatenate(targets)]
    shown_bands = band_of[np.concatenate([rows[:TOP] for rows in lists])]
    bands = []
    for number, name in enumerate(BANDS):
        inside = target_bands == number
        band = PopularityBand(
            name=name,
            items=int(sizes[number]),
            targets=int(inside.sum()),
            recall=float(was_found[inside].mean()) if inside.any() else None,
            events=float(inside.mean()),
            shown=float((shown_bands == number).mean()),
        )
        bands.append(band)
    return bands


def _examples(comparison: Comparison, lists: ItemLists) -> list[ExampleUser]:
    """The newest users, whatever their lists look like."""
    version = comparison.candidate
    users = [
        {
            "history": version.items.names(user.history[-EXAMPLE_ITEMS:][::-1]),
            "recommended": ids[:EXAMPLE_ITEMS],
            "next": version.items.names(user.targets[:EXAMPLE_ITEMS]),
        }
        for user, ids in zip(comparison.users[:EXAMPLE_USERS], lists, strict=False)
    ]
    titles = version.titles([item for user in users for ids in user.values() for item in ids])
    return [
        ExampleUser(
            **{key: [titles.get(i, i)[:TITLE_LENGTH] for i in ids] for key, ids in user.items()}
        )
        for user in users
    ]
