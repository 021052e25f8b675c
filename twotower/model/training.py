"""Training: rounds of steps, each of which ends in an average, a score and maybe a checkpoint."""

import math
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import distributed
from tqdm import tqdm

from twotower.features.hardware import pick_device
from twotower.model import dataset
from twotower.model.dataset import Dataset
from twotower.model.job import Job
from twotower.model.objective import Objective
from twotower.model.progress import Progress
from twotower.model.stopping import held_out_score
from twotower.model.towers import Towers
from twotower.model.warm import inherit, inherit_accumulators
from twotower.store.records import Facts

EPOCHS = 10
WARM_EPOCHS = 2
EXAMPLES = 3_000_000  # the default number of epochs stops at this many events, or at one epoch
FEWEST_STEPS, MOST_STEPS = 16, 1000  # of a round
CHECKPOINT_SECONDS = 60.0


def train(job: Job, out: Path | None) -> Facts:
    """Write trained towers into `out`. Of several workers, only the first is given a folder."""
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        parent = Towers.load(job.parent) if job.parent else None
        known = (parent.features, parent.context) if parent else None
        data = dataset.load(job, Path(scratch), known)
        progress = _begin(job, data, parent).to(pick_device())
        del parent
        if job.checkpoint:
            progress.restore(job.checkpoint)
        resumed = len(progress.scores)
        steps = _run_rounds(job, data, progress)
        if out:
            _save(job, data, progress.cpu(), out)
        return {
            "warm": job.parent is not None,
            "events": len(data.events["items"]),
            "steps": steps,
            "resumed_after_round": resumed,
            "scores": progress.scores,
            "losses": progress.losses,
            "stop_users": len(data.stop_users),
            "dim": job.dim,
            "id_rows": len(data.features.ids),
            "token_rows": len(data.features.vocabulary),
            "device": pick_device().type,
            "workers": distributed.get_world_size() if distributed.is_initialized() else 1,
        }


def _begin(job: Job, data: Dataset, parent: Towers | None) -> Progress:
    torch.manual_seed(job.settings.seed)
    towers = Towers(data.features, data.context, job.dim)
    towers.item.initialise(data.items["vectors"][:10_000].astype(np.float32))
    towers.user.initialise()
    if parent:
        inherit(towers, parent)
    streaming = job.settings.logq == "streaming"
    progress = Progress(towers, len(data.items["keys"]) if streaming else None, bool(parent))
    if parent and job.parent:
        state = load_file(job.parent / "training.safetensors")
        inherit_accumulators(progress, parent, state)
    return progress


def schedule(job: Job, events: int, workers: int) -> list[tuple[int, range]]:
    """Each round's epoch, and its steps within that epoch."""
    if not events:
        return []
    epochs = job.settings.epochs or min(EPOCHS, math.ceil(EXAMPLES / events))
    if job.parent:
        epochs = min(epochs, WARM_EPOCHS)
    steps = max(FEWEST_STEPS, math.ceil(events / (job.shape.history * job.shape.slices * workers)))
    bounds = np.linspace(0, steps, math.ceil(steps / MOST_STEPS) + 1).astype(int)
    return [(epoch, range(*pair)) for epoch in range(epochs) for pair in pairwise(bounds)]


def _run_rounds(job: Job, data: Dataset, progress: Progress) -> int:
    """Return the steps taken. A round's randomness is its own, so resuming changes nothing."""
    together = distributed.is_initialized()
    rank, workers = (distributed.get_rank(), distributed.get_world_size()) if together else (0, 1)
    events, shape = len(data.events["items"]), job.shape
    rounds = schedule(job, events, workers)
    objective = Objective(job, data, progress.towers, progress.estimator)
    saved = time.monotonic()
    total = sum(len(steps) for _, steps in rounds[len(progress.scores) :])
    with tqdm(total=total, desc="train", unit="step", leave=False, disable=None) as bar:
        while len(progress.scores) < len(rounds) and not progress.stalled:
            epoch, steps = rounds[len(progress.scores)]
            order = np.random.default_rng([job.settings.seed, job.replay_seed, epoch])
            slices = order.permutation(rounds[-1][1].stop * workers * shape.slices)
            starts = (slices * shape.history + order.integers(events)).reshape(
                -1, workers, shape.slices
            )
            random = np.random.default_rng([job.settings.seed, epoch, steps.start, rank, 1])
            torch.manual_seed(random.integers(2**63))
            mean = torch.zeros((), device=objective.device)
            for step in steps:
                loss = objective(starts[step, rank], random)
                progress.optimiser.step(loss)
                mean += loss.detach() / len(steps)
                bar.update()
            progress.end_round(float(mean), lambda mine: _agreed(held_out_score(job, data, mine)))
            if job.checkpoint and rank == 0 and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                progress.store(job.checkpoint)
                saved = time.monotonic()
    return sum(len(steps) for _, steps in rounds[: len(progress.scores)])


def _agreed(score: float | None) -> float | None:
    """Workers on unlike processors round differently, yet must stop in the same round."""
    if score is None or not distributed.is_initialized():
        return score
    shared = torch.tensor(score, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return float(shared)


def _save(job: Job, data: Dataset, progress: Progress, out: Path) -> None:
    touched = np.flatnonzero(np.diff(data.popularity.counts.indptr))
    values = data.popularity.of(touched, slice(-1, None))[:, 0]
    popularity = {"keys": data.items["keys"][touched], "values": values}
    progress.best.save(out, job.shape.history, popularity, (data.probes, data.user_probes))
    save_file(progress.accumulators(), out / "training.safetensors")
