"""All that changes during training, and so all that a checkpoint holds."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pyarrow import fs
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from twotower.model.towers import Towers
from twotower.store.folder import Folder
from twotower.training.frequency import StreamingFrequency
from twotower.training.optimiser import Optimiser

PATIENCE = 3  # rounds without a better score before training stops
AVERAGING_RATE = 0.5  # the newest round's share of the running average
UNAVERAGED_ROUNDS = 2  # from scratch, the first rounds are too near the random start to average


class TrainingState(nn.Module):
    """The towers, their running (Polyak) average, the best average so far, and the optimiser."""

    def __init__(self, towers: Towers, streamed_rows: int | None, warm: bool) -> None:
        """`streamed_rows` is the catalogue's size if p_j is to be estimated while training."""
        super().__init__()
        self.unaveraged = 0 if warm else UNAVERAGED_ROUNDS
        self.towers = towers
        self.optimiser = Optimiser(towers)
        self.estimator = StreamingFrequency(streamed_rows) if streamed_rows else None
        self.average = copy.deepcopy(towers).eval()
        self.best = copy.deepcopy(towers).eval()
        self.scores: list[float | None] = []
        self.losses: list[float] = []

    def end_round(self, loss: float, score_of: Callable[[Towers], float | None]) -> None:
        """Fold the weights into their running average, and keep that if it is the best so far."""
        means, weights = self.average.state_dict().values(), self.towers.state_dict().values()
        for mean, weight in zip(means, weights, strict=True):
            mean.lerp_(weight, AVERAGING_RATE if len(self.scores) >= self.unaveraged else 1)
        self.losses.append(loss)
        self.scores.append(score_of(self.average))
        if not self._rounds_since_best:
            self.best.load_state_dict(self.average.state_dict())

    @property
    def should_stop(self) -> bool:
        return self._rounds_since_best >= PATIENCE

    @property
    def _rounds_since_best(self) -> int:
        """With no score to go by, the newest is the best."""
        newest_first = [score or 0.0 for score in reversed(self.scores)]
        return newest_first.index(max(newest_first)) if newest_first else 0

    def accumulators(self) -> dict[str, Tensor]:
        """What the next night needs beside the weights."""
        return self.optimiser.state_dict(prefix="optimiser.") | self._estimates()

    def _estimates(self) -> dict[str, Tensor]:
        state = self.estimator.state._asdict() if self.estimator else {}
        return {f"estimator.{name}": torch.from_numpy(array) for name, array in state.items()}

    def save_checkpoint(self, file: Folder) -> None:
        with TemporaryDirectory(prefix="twotower-") as scratch:
            local = Path(scratch, "checkpoint")
            tensors = self.state_dict() | self._estimates()
            save_file(tensors, local, {"rounds": json.dumps([self.scores, self.losses])})
            with local.open("rb") as source, file.whole_file() as stream:
                stream.upload(source)

    def load_checkpoint(self, file: Folder) -> None:
        if not file.exists():
            return
        with TemporaryDirectory(prefix="twotower-") as scratch:
            local = Path(scratch, "checkpoint")
            fs.copy_files(file.path, str(local), source_filesystem=file.filesystem)
            with safe_open(local, "pt") as stored:
                self.scores, self.losses = json.loads(stored.metadata()["rounds"])
                for name, tensor in (self.state_dict() | self._estimates()).items():
                    tensor.copy_(stored.get_tensor(name))
