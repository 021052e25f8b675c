"""The repeat term's network, which scores a user's own items. `repeat_scorer` runs it."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from twotower.model.export import write_graph
from twotower.model.repeat_scorer import GRAPH

HIDDEN = 48
# T. It is over 1 because the towers are surer of their best items than later events bear out.
TEMPERATURE = 1.33


class RepeatNetwork(nn.Module):
    """A perceptron with two hidden layers, beside a linear model."""

    mean: Tensor
    deviation: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, features: list[str], hidden: int = HIDDEN) -> None:
        super().__init__()
        self.features = features
        for name in ("mean", "deviation", "lowest", "highest"):
            self.register_buffer(name, torch.zeros(len(features)))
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

    def save(self, towers: Path) -> None:
        metadata = {"features": json.dumps(self.features), "temperature": str(TEMPERATURE)}
        example = {"values": torch.zeros(2, len(self.features))}
        write_graph(towers / GRAPH, _FromRawValues(self), example, {"values": [0]}, metadata)


class _FromRawValues(nn.Module):
    def __init__(self, network: RepeatNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, values: Tensor) -> Tensor:
        return self.network(self.network.standardise(values))
