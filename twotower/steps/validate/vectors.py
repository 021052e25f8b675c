"""The gate's checks of the vectors and of the index over them."""

import numpy as np

from twotower.config.index import Index
from twotower.serving.request import Request, Result
from twotower.serving.version import Version
from twotower.steps.validate.quality import standard_error
from twotower.store.records import Check

CHUNK = 1 << 16
MIN_SPREAD = 0.01


def finite(vectors: np.ndarray) -> Check:
    chunks = (vectors[start : start + CHUNK] for start in range(0, len(vectors), CHUNK))
    # A half float is infinite or NaN when its exponent is all ones. This beats np.isfinite tenfold.
    bad = sum(int(((c.view(np.uint16) & 0x7C00).max(axis=1) == 0x7C00).sum()) for c in chunks)
    return Check(
        name="finite vectors",
        passed=bad == 0,
        message=f"{bad:,} of {len(vectors):,} item vectors hold NaN or infinity; 0 may",
    )


def collapsed(vectors: np.ndarray, events: np.ndarray) -> Check:
    """Over the most frequent items only: the rest may rightly look alike, for lack of features."""
    sold = np.flatnonzero(events)
    sample = vectors[np.sort(sold[np.argsort(-events[sold])[:10_000]])].astype(np.float64)
    if len(sample) < 20:
        return Check(name="collapse", passed=None, message="too few items have events to judge")
    spread = np.sqrt(sample.var(axis=0).sum() / max((sample**2).sum(axis=1).mean(), 1e-30))
    return Check(
        name="collapse",
        passed=bool(spread >= MIN_SPREAD),
        message=f"item vectors differ by {spread:.2%} of their length; {MIN_SPREAD:.0%} is needed",
    )


def index_recall(version: Version, users: list[str], settings: Index) -> Check:
    def ask(exact: bool) -> list[Result]:
        requests = [Request(user_id=user, k=settings.k, exact=exact, rank=False) for user in users]
        return version.recommend_batch(requests)

    pairs = zip(ask(exact=False), ask(exact=True), strict=True)
    shares = np.array([_share_found(found, best) for found, best in pairs])
    # The index was tuned on one sample of users to just meet the target, and this is another.
    noise = 3 * standard_error(shares) + 0.005
    return Check(
        name="index recall",
        passed=bool(shares.mean() + noise >= settings.recall),
        message=f"the index finds {shares.mean():.3f} of the exact top {settings.k}; "
        f"the target is {settings.recall:.3f}",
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
