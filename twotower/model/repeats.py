"""The repeat term: a small network that scores a user's own items, and its files.

An item that is new to a user has the chance exp(score / T) / Z, where Z is estimated from a sample
of items. The network gives the log of the odds of one own item against all new items together. So
T * (log odds + log Z) is an own item's score on the towers' scale, and both kinds share one list.
"""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from twotower.errors import DamagedError
from twotower.model.own_items import Features

NETWORK = "repeats.safetensors"
HIDDEN = 48
# T. It is over 1 because the towers are surer of their best items than later events bear out.
TEMPERATURE = 1.33
ROWS_PER_BATCH = 8192  # so that the hidden layers stay in the processor's cache


class RepeatNetwork(nn.Module):
    """A perceptron with two hidden layers, beside a linear model."""

    mean: Tensor
    deviation: Tensor
    lowest: Tensor
    highest: Tensor
    temperature: Tensor

    def __init__(self, features: list[str], hidden: int = HIDDEN) -> None:
        super().__init__()
        self.features = features
        for name in ("mean", "deviation", "lowest", "highest"):
            self.register_buffer(name, torch.zeros(len(features)))
        self.register_buffer("temperature", torch.tensor(TEMPERATURE))
        self.linear = nn.Linear(len(features), 1)
        self.layers = nn.Sequential(
            nn.Linear(len(features), hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, 1),
        )

    def adapt(self, values: Tensor) -> None:
        """Take each feature's scale and range from the training examples [pairs, features]."""
        self.mean, self.deviation = values.mean(0), values.std(0, correction=0).clamp(min=0.05)
        self.lowest, self.highest = values.amin(0), values.amax(0)

    def standardise(self, values: Tensor) -> Tensor:
        """A network says anything outside the range that it trained on, so values are kept in."""
        return (values.clamp(self.lowest, self.highest) - self.mean) / self.deviation

    def forward(self, standardised: Tensor) -> Tensor:
        """[pairs, features] to [pairs]."""
        return (self.linear(standardised) + self.layers(standardised))[:, 0]

    @torch.inference_mode()
    def log_odds(self, features: Features) -> np.ndarray:
        columns = np.stack([features[name] for name in self.features], dtype=np.float32)
        batches = torch.from_numpy(columns).T.split(ROWS_PER_BATCH)
        return torch.cat([self(self.standardise(batch)) for batch in batches]).numpy()

    def save(self, towers: Path) -> None:
        save_file(self.state_dict(), towers / NETWORK, {"features": json.dumps(self.features)})

    @classmethod
    def load(cls, towers: Path) -> "RepeatNetwork | None":
        """None if these towers have no repeat term."""
        if not (file := towers / NETWORK).exists():
            return None
        with safe_open(file, "pt") as stored:
            features = json.loads(stored.metadata()["features"])
        weights = load_file(file)
        network = cls(features, len(weights["layers.0.bias"]))
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise DamagedError(f"{file} does not fit the features it names: {error}") from error
        return network.eval()


def log_partition(scores: np.ndarray, log_p: np.ndarray, is_own: np.ndarray) -> float:
    """log Z: the log of the sum of exp(score) over all items that are new to a user.

    Each array is over the sample. An item that was sampled with chance p stands for 1 / p items,
    so scores [0, 0, 9] with p [1, 1/3, 1] and the last one owned give log 4.
    """
    logits = scores - log_p
    # A user who has had the whole sample still needs a finite figure.
    new = logits.min(keepdims=True) if is_own.all() else logits[~is_own]
    return float(new.max() + np.log(np.exp(new - new.max()).sum()))
