"""Made-up requests at past moments of the users' histories, for the repeat term to learn from."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from twotower.features.vocabulary import Vocabulary
from twotower.training.dataset import USERS_PER_BATCH
from twotower.training.inputs import TrainingInputs
from twotower.training.queries import UNTIMED_SHARE
from twotower.training.targets import is_readable
from twotower.version.sequences import FlatEvents, read_sequences

MAX_EVENTS = 2_000_000  # no more users are read once they have this many events
MAX_USER_EVENTS = 10_000  # of a longer history, only the newest events are read
MAX_REQUESTS = 30_000
MAX_READ_EVENTS = 6_000_000  # in the histories of all requests together
REQUESTS_PER_CUT = 3  # on average, at most: a small log has few moments to learn from
# Most requests stand at any moment, as an as-of does. The others are those of a live session.
AT_NEXT_EVENT_SHARE, AFTER_EVENT_SHARE = 0.2, 0.15


@dataclass(frozen=True)
class PastRequests:
    """Request i has the history events[starts[i]:cuts[i]], and events[cuts[i]:ends[i]] follow."""

    events: FlatEvents
    starts: np.ndarray
    cuts: np.ndarray
    ends: np.ndarray
    at: np.ndarray
    timed: np.ndarray
    """False for those that give their history without times."""
    context: csr_array
    horizon: float
    """The median wait from a moment in a user's history to their next event, in microseconds."""


def sample_requests(
    inputs: TrainingInputs, vocabulary: Vocabulary, random: np.random.Generator
) -> PastRequests | None:
    """Each user is as likely as any other. None if no user has a target after another event."""
    events, context = _first_users(inputs, vocabulary)
    cuts = _cuts(events)
    if not len(cuts):
        return None
    bounds = np.searchsorted(events.users, np.arange(events.users[-1] + 2))
    users, gaps = events.users[cuts], (events.times[cuts] - events.times[cuts - 1]).astype(float)
    by_cut = 1 / np.bincount(users)[users]
    by_time = gaps / np.bincount(users, gaps)[users]
    mean_history = np.average(cuts - bounds[users], weights=by_time)
    count = int(min(MAX_REQUESTS, MAX_READ_EVENTS / mean_history, REQUESTS_PER_CUT * len(cuts)))

    kind, share = random.random((2, count))
    at_next, in_session = kind < AT_NEXT_EVENT_SHARE, kind < AT_NEXT_EVENT_SHARE + AFTER_EVENT_SHARE
    any_cut, any_moment = (
        random.choice(len(cuts), count, p=p / p.sum()) for p in (by_cut, by_time)
    )
    drawn = np.where(in_session, any_cut, any_moment)
    idle = np.select(
        [at_next, in_session], [gaps[drawn], gaps[drawn] ** share], gaps[drawn] * share
    )
    return PastRequests(
        events=events,
        starts=bounds[users[drawn]],
        cuts=cuts[drawn],
        ends=bounds[users[drawn] + 1],
        at=events.times[cuts[drawn] - 1] + idle.astype(np.int64),
        timed=random.random(count) >= UNTIMED_SHARE,
        context=context[cuts[drawn]],
        horizon=float(np.median(gaps[any_moment] * (1 - share))),
    )


def _first_users(inputs: TrainingInputs, vocabulary: Vocabulary) -> tuple[FlatEvents, csr_array]:
    """Their events, and the context of each. Users are in hash order, so this is a fair sample."""
    parts, contexts, first_user = list[FlatEvents](), [], 0
    for sequences in read_sequences(inputs.sequences, USERS_PER_BATCH):
        events = sequences.events()
        read = np.flatnonzero(is_readable(events))
        users = events.users[read]
        read = read[np.bincount(users).cumsum()[users] - np.arange(len(read)) <= MAX_USER_EVENTS]
        parts.append(events.take(read)._replace(users=first_user + events.users[read]))
        contexts.append(vocabulary.bags(sequences.context(events, read)))
        first_user += len(sequences)
        if sum(len(part.items) for part in parts) >= MAX_EVENTS:
            break
    return FlatEvents(*map(np.concatenate, zip(*parts, strict=True))), vstack(contexts, "csr")


def _cuts(events: FlatEvents) -> np.ndarray:
    """Where a history can be cut: between two times, with a target somewhere after the cut.

    One user's times [5, 5, 8, 9] with weights [1, 1, 6, 0] give [2].
    """
    cuts = 1 + np.flatnonzero((np.diff(events.users) == 0) & (np.diff(events.times) > 0))
    targets = np.flatnonzero(events.weights > 0)
    cuts = cuts[cuts <= targets.max(initial=-1)]
    return cuts[events.users[targets[targets.searchsorted(cuts)]] == events.users[cuts]]
