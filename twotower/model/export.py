"""Writes the networks that readers run as ONNX graphs, traced from the code that trained them."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from twotower.model.buckets import AttentionBuckets
from twotower.model.user_tower import UserTower

OPSET = 17


def write_graph(
    file: Path,
    network: nn.Module,
    examples: Mapping[str, Tensor],
    free_axes: Mapping[str, list[int]],
    metadata: dict[str, str] | None = None,
) -> None:
    """`examples` are the inputs in order, and `free_axes` those of their sizes that may vary."""
    content = BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter takes a fraction of a second, where torch's newer one takes ten.
        torch.onnx.export(
            deepcopy(network).cpu().eval(),
            tuple(examples.values()),
            content,  # type: ignore[arg-type]
            input_names=list(examples),
            dynamic_axes=dict(free_axes),
            opset_version=OPSET,
            do_constant_folding=False,  # the runtime does that, and the weights keep their names
            dynamo=False,
        )
    graph = onnx.load_from_string(content.getvalue())
    onnx.helper.set_model_props(graph, metadata or {})
    file.write_bytes(graph.SerializeToString())


class UserGraph(nn.Module):
    """The user tower for one query after each history, with inputs that are plain tensors."""

    def __init__(self, tower: UserTower) -> None:
        super().__init__()
        self.tower = tower

    def forward(
        self,
        vectors: Tensor,
        event_to_event: Tensor,
        query_to_event: Tensor,
        idle: Tensor,
        types: Tensor,
        tokens: Tensor,
        token_weights: Tensor,
    ) -> Tensor:
        """`tokens` and `token_weights` [histories, any] are each request's context."""
        context = (self.tower.table.weight[tokens] * token_weights[..., None]).sum(1)
        buckets = AttentionBuckets(event_to_event, query_to_event, idle)
        return self.tower.query(vectors, buckets, context, types)[:, 0]

    def examples(self) -> tuple[dict[str, Tensor], dict[str, list[int]]]:
        """For `write_graph`. The sizes differ, so that the trace confuses none with another."""
        lengths, at = np.array([5, 2, 0]), np.zeros(3, np.int64)
        present, buckets = self.tower.bucketizer.of_histories(lengths, None, at)
        tokens = torch.zeros(3, min(7, len(self.tower.table.weight)), dtype=torch.int64)
        inputs = {
            "vectors": torch.zeros(*present.shape, self.tower.read.in_features),
            **{name: torch.from_numpy(each) for name, each in buckets._asdict().items()},
            "types": torch.zeros(present.shape, dtype=torch.int64),
            "tokens": tokens,
            "token_weights": tokens.float(),
        }
        axes = {"event_to_event": [0, 1, 2], "query_to_event": [0, 2], "idle": [0]}
        return inputs, {name: axes.get(name, [0, 1]) for name in inputs}


def write_user_graph(file: Path, tower: UserTower) -> None:
    graph = UserGraph(tower)
    write_graph(file, graph, *graph.examples())
