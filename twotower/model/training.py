"""Training: rounds of steps, each ending in an average, a verdict and a checkpoint."""

import copy
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from twotower.model import dataset
from twotower.model.dataset import Dataset
from twotower.model.job import Job
from twotower.model.objective import Objective
from twotower.model.optimiser import Optimiser
from twotower.model.stopping import held_out_score
from twotower.model.towers import Towers
from twotower.model.warm import inherit

EPOCHS = 12
EXAMPLES = 2_000_000
PATIENCE = 3
AVERAGE = 0.5


def train(job: Job, out: Path) -> dict[str, Any]:
    """Write trained towers into `out`, and return what is worth knowing about the training."""
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        parent = Towers.load(job.parent) if job.parent else None
        data = dataset.load(job, Path(scratch), parent and (parent.features, parent.context))
        torch.manual_seed(job.settings.seed)
        towers = Towers(data.features, data.context, job.dim)
        towers.item.initialise(data.items["vectors"][:10_000].astype(np.float32))
        towers.user.initialise()
        if parent:
            inherit(towers, parent)
        objective, optimiser = Objective(job, data, towers), Optimiser(towers)
        average, best, scores = copy.deepcopy(towers).eval(), copy.deepcopy(towers), []
        events = len(data.events["items"])
        epochs = job.settings.epochs or (
            2 if parent else min(EPOCHS, EXAMPLES // max(events, 1) + 1)
        )
        for epoch in range(epochs if events else 0):
            random = np.random.default_rng([job.settings.seed, epoch])
            steps = max(10, math.ceil(events / job.shape.history / job.shape.slices))
            starts = random.permutation(steps * job.shape.slices) * job.shape.history
            for batch in tqdm((starts + random.integers(events)).reshape(steps, -1), disable=None):
                optimiser.step(objective(batch, random), 1.0)
            for mean, weight in zip(
                average.state_dict().values(), towers.state_dict().values(), strict=True
            ):
                mean.lerp_(weight, AVERAGE if epoch > 1 else 1)
            scores.append(held_out_score(job, data, average) or 0.0)
            if scores[-1] >= max(scores):
                best.load_state_dict(average.state_dict())
            elif len(scores) - np.argmax(scores) > PATIENCE:
                break
        _save(job, data, best, out)
        return {"epochs": len(scores), "scores": scores}


def _save(job: Job, data: Dataset, towers: Towers, out: Path) -> None:
    touched = np.flatnonzero(np.diff(data.popularity.counts.indptr))
    values = data.popularity.of(touched, slice(-1, None))[:, 0]
    popularity = {"keys": data.items["keys"][touched], "values": values}
    towers.save(out, job.shape.history, popularity, (data.probes, data.user_probes))
