"""Why an answer has fewer than k items: how many were left after each of the request's rules."""

from typing import TYPE_CHECKING

import numpy as np

from twotower.index.search import passes
from twotower.serving.resolution import Resolved

if TYPE_CHECKING:
    from twotower.serving.version import Version


def shortfall(version: "Version", one: Resolved, found: int) -> str:
    """Such as "The catalogue has 240 items, 9 pass `where`, 7 are neither seen nor excluded." """
    request, slots, beside = one.request, version.index.slots, version.beside
    if request.similar_to is not None and not len(one.history.rows):
        return "The item of `similar_to` is unknown."
    listed = version.filters.subset(None)
    if one.among is None:
        total = listed.total if listed else version.index.items
        passing = one.within.total if one.within else total
        steps = [f"The catalogue has {total:,} items"]
    else:
        total, passing = (
            int(passes(slots, beside, s, one.among).sum()) for s in (listed, one.within)
        )
        source = "the history's" if request.only_seen else "the given"
        steps = [f"The catalogue has {total:,} of {source} items"]
    excluded = one.excluded if one.among is None else np.intersect1d(one.excluded, one.among)
    left = passing - int(passes(slots, beside, one.within, excluded).sum())
    if passing < total:
        steps.append(f"{passing:,} pass `where`")
    if left < passing:
        steps.append(f"{left:,} are neither seen nor excluded")
    if found < left:
        steps.append(f"{found:,} fit under `max_per`")
    return ", of which ".join(steps) + "."
