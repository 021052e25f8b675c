"""The gate's checks of the vectors and of the index over them."""

import numpy as np

from twotower.evaluation.metrics import standard_error
from twotower.serving.request import Request, Result
from twotower.serving.version import Version
from twotower.version.stats import IndexStats
from twotower.version.verdict import Check

CHUNK = 1 << 16
MIN_SPREAD = 0.01
POPULAR_ITEMS, MIN_ITEMS = 10_000, 20
RECALL_USERS = 200


def finite(vectors: np.ndarray) -> Check:
    chunks = (vectors[start : start + CHUNK] for start in range(0, len(vectors), CHUNK))
    # A half float is infinite or NaN when its exponent is all ones. This beats np.isfinite tenfold.
    bad = sum(int(((c.view(np.uint16) & 0x7C00).max(axis=1) == 0x7C00).sum()) for c in chunks)
    return Check(
        name="finite vectors",
        passed=bad == 0,
        message=f"{bad:,} of {len(vectors):,} item vectors hold NaN or infinity.",
    )


def collapsed(vectors: np.ndarray, events: np.ndarray) -> Check:
    """Whether the vectors are all alike. Only popular items count: the rest may lack features."""
    sold = np.flatnonzero(events)
    sample = vectors[np.sort(sold[np.argsort(-events[sold])[:POPULAR_ITEMS]])].astype(np.float64)
    if len(sample) < MIN_ITEMS:
        return Check(name="collapse", passed=None, message="Too few items have events to judge.")
    spread = np.sqrt(sample.var(axis=0).sum() / max((sample**2).sum(axis=1).mean(), 1e-30))
    return Check(
        name="collapse",
        passed=bool(spread >= MIN_SPREAD),
        message=f"The item vectors differ by {spread:.2%} of their length. "
        f"The minimum is {MIN_SPREAD:.0%}.",
    )


def index_recall(version: Version, index: IndexStats) -> Check:
    """Over the last users of the table. The index was tuned on the first."""
    count = len(version.users)
    users = version.users.ids.names(np.arange(max(0, count - RECALL_USERS), count))

    def ask(exact: bool) -> list[Result]:
        requests = [Request(user_id=user, k=index.k, exact=exact, rank=False) for user in users]
        return version.recommend_batch(requests)

    pairs = zip(ask(exact=False), ask(exact=True), strict=True)
    shares = np.array([_share_found(found, best) for found, best in pairs])
    # The index was tuned on one sample of users to just meet the target, and this is another.
    noise = 3 * standard_error(shares) + 0.005
    return Check(
        name="index",
        passed=bool(shares.mean() + noise >= index.target),
        message=f"The index finds {shares.mean():.1%} of the top {index.k} that an exact search "
        f"finds. The target is {index.target:.1%}.",
    )


def _share_found(found: Result, best: Result) -> float:
    """An item that ties with the last of the exact list is as good as that one."""
    if not best.item_ids:
        return 1.0
    last = best.scores[-1]
    tied = np.isclose(found.scores, last, rtol=1e-5, atol=0)
    exact_ties = np.isclose(best.scores, last, rtol=1e-5, atol=0)
    above = np.isin(found.item_ids, best.item_ids) & ~tied
    return min(1.0, (above.sum() + min(tied.sum(), exact_ties.sum())) / len(best.item_ids))
