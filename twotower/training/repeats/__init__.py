"""Training the repeat term, once the towers have learnt what is new to each user."""

from pathlib import Path

import numpy as np

from twotower.model.towers import Towers
from twotower.training.dataset import TrainingData
from twotower.training.inputs import TrainingInputs
from twotower.training.repeats.examples import examples_of
from twotower.training.repeats.fit import fit_network
from twotower.training.repeats.items import repeat_items
from twotower.training.repeats.requests import sample_requests
from twotower.version.repeats import save_by_key


def train_repeats(inputs: TrainingInputs, data: TrainingData, towers: Towers, out: Path) -> int:
    """Write the term beside the towers, and return how many requests it was fitted to.

    It reads all users, in a warm start too. If none has events at two times, there is no term.
    """
    random = np.random.default_rng([inputs.settings.seed, 2])
    requests = sample_requests(inputs, data.context, random)
    if requests is None:
        return 0
    items = repeat_items(inputs, data.popularity, random)
    examples = examples_of(requests, items, inputs, data, towers, random)
    fit_network(examples, random).save(out)
    save_by_key(out, items, data.items.keys)
    return len(requests.at)
