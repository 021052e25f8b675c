"""Training the repeat term.

The chance of an event is that of the user taking one of their own items or something new, times,
if it is new, that of the item among the new ones. The towers fit the second factor to first events.
This fits the first. The two share no weights, so they are fitted in turn.
"""

from pathlib import Path

import numpy as np

from twotower.training.dataset import TrainingData
from twotower.training.inputs import TrainingInputs
from twotower.training.repeats.examples import examples_of
from twotower.training.repeats.fit import fit_network
from twotower.training.repeats.items import repeat_items
from twotower.training.repeats.requests import sample_requests
from twotower.version.repeats import save_by_key


def train_repeats(inputs: TrainingInputs, data: TrainingData, out: Path) -> int:
    """Write the term beside the towers, and return how many requests it was fitted to.

    It reads all users, in a warm start too. If none has events at two times, there is no term.
    """
    random = np.random.default_rng([inputs.settings.seed, 2])
    requests = sample_requests(inputs.sequences, random)
    if requests is None:
        return 0
    items = repeat_items(inputs, data.popularity, random)
    examples = examples_of(requests, items, data.popularity, inputs.types, random)
    fit_network(examples, random).save(out)
    save_by_key(out, items, data.items.keys)
    return len(requests.at)
