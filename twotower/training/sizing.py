"""The user tower's size and its buckets of time, chosen from the log for towers that start anew."""

import numpy as np

from twotower.model.architecture import Hyperparameters, default_hyperparameters
from twotower.training.inputs import TrainingInputs

# A larger tower pays only where there are long histories to read, and enough of them to fit it.
LARGE_EVENTS, LARGE_HISTORY = 500_000, 64
LARGE_LAYERS, LARGE_WIDTH = 2, 96
LARGE_DROPOUT = 0.0  # such a log gets too few epochs for the tower to memorise it
GAP_SAMPLE = 1_000_000
RARE_GAPS = 0.001  # the share of the gaps between events that is too small to learn a bucket from


def choose_hyperparameters(
    inputs: TrainingInputs, users: np.ndarray, times: np.ndarray
) -> Hyperparameters:
    """`users` and `times` are those of the stream. What the config sets is taken as it is."""
    defaults = default_hyperparameters()
    is_large = len(users) >= LARGE_EVENTS and inputs.shape.history >= LARGE_HISTORY
    width = inputs.width or (LARGE_WIDTH if is_large else defaults.attention_width)
    chosen = {
        "event_layers": inputs.layers or (LARGE_LAYERS if is_large else defaults.event_layers),
        "attention_width": width,
        "feed_forward_width": defaults.feed_forward_width * width // defaults.attention_width,
        "dropout": LARGE_DROPOUT if is_large else defaults.dropout,
        "age_edges": age_edges(defaults.age_edges, users[:GAP_SAMPLE], times[:GAP_SAMPLE]),
    }
    return defaults.model_copy(update=chosen)


def age_edges(edges: tuple[int, ...], users: np.ndarray, times: np.ndarray) -> tuple[int, ...]:
    """Merge the buckets that are shorter than the log's gaps into the first one that it fills.

    A log of dates has no gap under a day. A request five minutes after an event would fall into
    a bucket that was never trained, and is better read as one day after. With gaps of 50 or more,
    edges (1, 10, 30, 90) become (1, 90). The first edge stays: it tells a basket from a gap.
    """
    gaps = np.diff(times)[np.diff(users) == 0]
    shortest = np.quantile(gaps[gaps > 0], RARE_GAPS) if gaps.any() else 0
    return (edges[0], *(edge for edge in edges[1:] if edge > shortest))
