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
from twotower.model.towers import ItemPopularity, Towers
from twotower.training import dataset
from twotower.training.batch_loss import BatchLoss
from twotower.training.dataset import TrainingData
from twotower.training.early_stopping import early_stopping_score
from twotower.training.inputs import TrainingInputs
from twotower.training.repeats import train_repeats
from twotower.training.state import TrainingState
from twotower.training.warm_start import inherit, inherit_accumulators
from twotower.version.stats import TrainStats

MAX_EPOCHS = 10
WARM_EPOCHS = 2
TARGET_EVENTS = 3_000_000  # the default number of epochs stops at this many events, or at one epoch
MIN_ROUND_STEPS, MAX_ROUND_STEPS = 16, 1000
CHECKPOINT_SECONDS = 60.0
CENTRING_ROWS = 10_000  # the items whose mean centres the vector columns


def train(inputs: TrainingInputs, out: Path | None) -> TrainStats:
    """Write trained towers into `out`. Of several workers, only the first is given a folder."""
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        parent = Towers.load(inputs.parent) if inputs.parent else None
        data = dataset.load(inputs, Path(scratch), parent)
        state = _initial_state(inputs, data, parent).to(pick_device())
        del parent
        if inputs.checkpoint:
            state.load_checkpoint(inputs.checkpoint)
        resumed = len(state.scores)
        steps = _run_rounds(inputs, data, state)
        repeat_requests = 0
        if out:
            _save(inputs, data, state.cpu(), out)
            if not inputs.exclude_seen:
                repeat_requests = train_repeats(inputs, data, state.best, out)
        return TrainStats(
            warm=inputs.parent is not None,
            events=len(data.events.items),
            steps=steps,
            resumed_after_round=resumed,
            scores=state.scores,
            losses=[loss if math.isfinite(loss) else None for loss in state.losses],
            stop_users=len(data.early_stopping_users),
            repeat_requests=repeat_requests,
            dim=inputs.dim,
            id_rows=len(data.features.ids),
            token_rows=len(data.features.vocabulary),
            device=pick_device().type,
            workers=distributed.get_world_size() if distributed.is_initialized() else 1,
        )


def _initial_state(
    inputs: TrainingInputs, data: TrainingData, parent: Towers | None
) -> TrainingState:
    torch.manual_seed(inputs.settings.seed)
    towers = Towers(data.features, data.context, inputs.dim, data.hyperparameters, inputs.types)
    towers.item.initialise(data.items.vectors[:CENTRING_ROWS].astype(np.float32))
    towers.user.initialise()
    if parent:
        inherit(towers, parent)
    streaming = inputs.settings.logq == "streaming"
    state = TrainingState(towers, len(data.items.keys) if streaming else None, bool(parent))
    if parent and inputs.parent:
        accumulators = load_file(inputs.parent / "training.safetensors")
        inherit_accumulators(state, parent, accumulators)
    return state


def schedule(inputs: TrainingInputs, events: int, workers: int) -> list[tuple[int, range]]:
    """Each round's epoch, and its steps within that epoch."""
    if not events:
        return []
    epochs = inputs.settings.epochs or min(MAX_EPOCHS, math.ceil(TARGET_EVENTS / events))
    if inputs.parent:
        epochs = min(epochs, WARM_EPOCHS)
    steps = max(
        MIN_ROUND_STEPS, math.ceil(events / (inputs.shape.history * inputs.shape.slices * workers))
    )
    bounds = np.linspace(0, steps, math.ceil(steps / MAX_ROUND_STEPS) + 1).astype(int)
    return [(epoch, range(*pair)) for epoch in range(epochs) for pair in pairwise(bounds)]


def _run_rounds(inputs: TrainingInputs, data: TrainingData, state: TrainingState) -> int:
    """Return the steps taken. A round's randomness is its own, so resuming changes nothing."""
    is_distributed = distributed.is_initialized()
    rank, workers = (
        (distributed.get_rank(), distributed.get_world_size()) if is_distributed else (0, 1)
    )
    events, shape = len(data.events.items), inputs.shape
    rounds = schedule(inputs, events, workers)
    batch_loss = BatchLoss(inputs, data, state.towers, state.estimator)
    saved = time.monotonic()
    total = sum(len(steps) for _, steps in rounds[len(state.scores) :])
    with tqdm(total=total, desc="train", unit="step", leave=False, disable=None) as bar:
        while len(state.scores) < len(rounds) and not state.should_stop:
            epoch, steps = rounds[len(state.scores)]
            order = np.random.default_rng([inputs.settings.seed, inputs.sampling_seed, epoch])
            slices = order.permutation(rounds[-1][1].stop * workers * shape.slices)
            starts = (slices * shape.history + order.integers(events)).reshape(
                -1, workers, shape.slices
            )
            random = np.random.default_rng([inputs.settings.seed, epoch, steps.start, rank, 1])
            torch.manual_seed(random.integers(2**63))
            mean = torch.zeros((), device=batch_loss.device)
            for step in steps:
                loss = batch_loss(starts[step, rank], random)
                state.optimiser.step(loss)
                mean += loss.detach() / len(steps)
                bar.update()
            state.end_round(
                float(mean),
                lambda towers: _first_workers_score(early_stopping_score(inputs, data, towers)),
            )
            if inputs.checkpoint and rank == 0 and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                state.save_checkpoint(inputs.checkpoint)
                saved = time.monotonic()
    return sum(len(steps) for _, steps in rounds[: len(state.scores)])


def _first_workers_score(score: float | None) -> float | None:
    """Workers on unlike processors round differently, yet must stop in the same round."""
    if score is None or not distributed.is_initialized():
        return score
    shared = torch.tensor(score, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return float(shared)


def _save(inputs: TrainingInputs, data: TrainingData, state: TrainingState, out: Path) -> None:
    touched = np.flatnonzero(np.diff(data.popularity.counts.indptr))
    values = data.popularity.of(touched, slice(-1, None))[:, 0]
    popularity = ItemPopularity(data.items.keys[touched], values)
    state.best.save(out, inputs.shape.history, popularity, (data.item_probes, data.user_probes))
    save_file(state.accumulators(), out / "training.safetensors")
