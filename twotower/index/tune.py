"""Find the least effort that meets the recall target, and verify it on other users."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from twotower.config.index import Index
from twotower.index.exact import Hits, floor, ranked, shortlists
from twotower.index.lists import Lists
from twotower.index.record import Point
from twotower.index.search import Effort, Query, search

DEPTH = 500  # the exact answers go at least this deep, whatever k is verified
CONFIDENCE = 2.5  # standard errors between the tuning users' recall and the target
SPARE = {16: 1.0, 8: 1.1, 4: 2.0}  # by the bits of a code
CURVE = (0.25, 0.5, 1, 2)  # the multiples of the tuned effort that are measured


@dataclass(frozen=True)
class Sample:
    """Users' vectors and their exact answers."""

    users: np.ndarray
    answers: list[Hits]

    @classmethod
    def of(cls, lists: Lists, users: np.ndarray, depth: int, rows: int | None = None) -> "Sample":
        """Over the first `rows` only, if given: rows are in hash order, so those are a sample."""
        found = shortlists(lists.vectors[:rows], users, [depth] * len(users), lists.unlisted)
        pairs = zip(users, found, strict=True)
        return cls(users, [ranked(lists.vectors, user, rows, depth) for user, rows in pairs])

    def measure(self, lists: Lists, effort: Effort, k: int) -> Point:
        recalls, seconds = [], []
        for user, answer in zip(self.users, self.answers, strict=True):
            started = time.perf_counter()
            [found] = search(lists, effort, [Query(user, k)])
            seconds.append(time.perf_counter() - started)
            recalls.append(recall(found, answer, k))
        scanned = min(round(effort.at(k)), lists.items)
        return Point(scanned=scanned, recall=float(np.mean(recalls)), ms=1000 * np.median(seconds))


def recall(found: Hits, exact: Hits, k: int) -> float:
    """Judged by score, because items that tie are equally right."""
    best = exact.scores[:k]
    return np.count_nonzero(found.scores >= floor(best[-1])) / len(best) if len(best) else 0.0


def tune(
    lists: Lists, assigned: np.ndarray, users: np.ndarray, settings: Index, bits: int
) -> tuple[Effort, dict[str, Any]]:
    """The effort, and what was measured. `assigned` is each row's list."""
    everything = Effort(target=1, depths=[1], scanned=[lists.items], spare=SPARE[bits])
    if bits == 16 or not np.isfinite(users).all():
        return everything, {"recall": 1.0 if bits == 16 else None, "curve": []}
    depth, half = max(settings.k, DEPTH), len(users) // 2
    both = Sample.of(lists, users, depth)
    if any(len(answer.rows) < min(depth, lists.items) for answer in both.answers):
        return everything, {"recall": None, "curve": []}  # vectors that are not numbers
    tuning = Sample(users[:half], both.answers[:half])
    others = Sample(users[half:], both.answers[half:])
    effort = _estimate(lists, assigned, tuning, settings, SPARE[bits])
    # The estimate is blind to what the codes get wrong, so real searches have the last word.
    for sample in (tuning, others):
        while (point := sample.measure(lists, effort, settings.k)).recall < settings.recall:
            if effort.spare * settings.k >= lists.items:
                break
            effort = effort.times(1.2).model_copy(update={"spare": effort.spare * 1.3})
    curve = [
        point if scale == 1 else others.measure(lists, effort.times(scale), settings.k)
        for scale in CURVE
    ]
    return effort, {"recall": point.recall, "curve": curve}


def _estimate(
    lists: Lists, assigned: np.ndarray, sample: Sample, settings: Index, spare: float
) -> Effort:
    """Read the effort off where the exact answers lie, with no trial searches."""
    depth = len(sample.answers[0].rows)
    reach = _reach(lists, assigned, sample)
    needed = {k: _enough(reach[:, :k], settings.recall) for k in (1, 10, 100, settings.k, depth)}
    # The top of a tenth of the rows lies as deep as ten times that top of them all.
    step = 10
    while depth * step < lists.items // 2:
        deep = Sample.of(lists, sample.users, depth, len(lists.vectors) // step)
        needed[depth * step] = _enough(_reach(lists, assigned, deep), settings.recall)
        step *= 10
    depths = sorted(k for k in needed if k < lists.items)
    scanned = np.maximum.accumulate([needed[k] for k in depths] + [lists.items]).tolist()
    return Effort(
        target=settings.recall, depths=[*depths, lists.items], scanned=scanned, spare=spare
    )


def _reach(lists: Lists, assigned: np.ndarray, sample: Sample) -> np.ndarray:
    """[users, depth]: the effort at which a search comes to each item of the exact answer."""
    sizes, reach = lists.slots.sizes, []
    for user, answer in zip(sample.users, sample.answers, strict=True):
        order = (-lists.promise(user)).argsort()
        before = np.empty_like(sizes)
        before[order] = sizes[order].cumsum() - sizes[order]
        reach.append(before[assigned[answer.rows]] + 1)
    return np.array(reach)


def _enough(reach: np.ndarray, target: float) -> int:
    """The least effort whose recall clears the target by more than the sample's noise."""
    if not reach.size:
        return 1
    for effort in np.quantile(reach, np.linspace(target, 1, 50)):
        recalls = (reach <= effort).mean(axis=1)
        if recalls.mean() - CONFIDENCE * recalls.std() / np.sqrt(len(recalls)) >= target:
            break
    return int(np.ceil(effort))
