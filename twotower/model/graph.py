"""Runs a network that is stored as an ONNX graph. It needs neither torch nor the network's code."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from twotower.errors import DamagedError

# Otherwise the runtime reports to its maker, from a thread that also crashes a forked process.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class Graph:
    """On the caller's thread, so threads may share it and it survives a fork."""

    def __init__(self, file: Path, weights: Mapping[str, np.ndarray] | None = None) -> None:
        """`weights` are for a graph that takes its weights as inputs."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # it would keep the largest batch's memory for ever
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(file.read_bytes(), options)
        except Exception as error:  # the runtime's errors have no common class of their own
            raise DamagedError(f"{file}: cannot be opened: {error}") from error
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._weights = dict(weights or {})

    def __call__(self, **inputs: np.ndarray) -> np.ndarray:
        """The export drops an input that the network does not read, so any such is left out."""
        given = self._weights | inputs
        return self._session.run(None, {name: given[name] for name in self._inputs})[0]
