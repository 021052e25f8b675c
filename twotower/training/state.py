"""All that changes during training, and so all that a checkpoint holds."""

import copy
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pyarrow import fs
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from twotower.model.towers import Towers
from twotower.store.folder import Folder
from twotower.training.budget import newest_is_kept
from twotower.training.frequency import StreamingFrequency
from twotower.training.optimiser import Optimiser

AVERAGING_RATE = 0.15  # the newest weights' share of the running average


class TrainingState(nn.Module):
    """The towers, their running (Polyak) average, the average to keep, and the optimiser."""

    def __init__(self, towers: Towers, streamed_rows: int | None, warm: bool) -> None:
        """`streamed_rows` is the catalogue's size if p_j is to be estimated while training."""
        super().__init__()
        self.warm = warm
        self.towers = towers
        self.optimiser = Optimiser(towers, warm)
        self.estimator = StreamingFrequency(streamed_rows) if streamed_rows else None
        self.average = copy.deepcopy(towers).eval()
        self.best = copy.deepcopy(towers).eval()
        self.scores: list[float | None] = []
        self.losses: list[float] = []
        self.seconds = 0.0
        """Spent on training up to the last round, earlier attempts included."""

    def update_average(self, updates: int) -> None:
        """Fold the weights into their running average, for the `updates`-th time.

        From scratch the rate starts at 1, so that the random start is forgotten: polynomial-decay
        averaging (Shamir and Zhang, 2013).
        """
        rate = AVERAGING_RATE if self.warm else max(AVERAGING_RATE, 3 / (updates + 2))
        means, weights = self.average.state_dict().values(), self.towers.state_dict().values()
        for mean, weight in zip(means, weights, strict=True):
            mean.lerp_(weight, rate)

    def end_round(self, loss: float, score: float | None, users: int) -> None:
        """Record the average's score on so many users, and keep it unless it has got worse."""
        self.losses.append(loss)
        self.scores.append(score)
        if newest_is_kept(self.scores, users):
            self.best.load_state_dict(self.average.state_dict())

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
            save_file(
                tensors, local, {"rounds": json.dumps([self.scores, self.losses, self.seconds])}
            )
            with local.open("rb") as source, file.whole_file() as stream:
                stream.upload(source)

    def load_checkpoint(self, file: Folder) -> None:
        if not file.exists():
            return
        with TemporaryDirectory(prefix="twotower-") as scratch:
            local = Path(scratch, "checkpoint")
            fs.copy_files(file.path, str(local), source_filesystem=file.filesystem)
            with safe_open(local, "pt") as stored:
                self.scores, self.losses, self.seconds = json.loads(stored.metadata()["rounds"])
                for name, tensor in (self.state_dict() | self._estimates()).items():
                    tensor.copy_(stored.get_tensor(name))
