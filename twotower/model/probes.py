"""Probes are a few inputs that are saved with their vectors.

An encoder computes them again when it loads, and so notices if a change in a library has changed
the results.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file

from twotower.errors import DamagedError

TOLERANCE = 1e-3  # relative and absolute


def probe_inputs(folder: Path, tower: str) -> pa.RecordBatch:
    with (folder / f"{tower}-probes.parquet").open("rb") as stream:
        return next(pq.ParquetFile(stream).iter_batches(use_threads=False))


def probe_vectors(folder: Path, tower: str) -> np.ndarray:
    return load_file(folder / "probes.safetensors")[tower]


def check_probes(folder: Path, tower: str, found: np.ndarray) -> None:
    expected = probe_vectors(folder, tower)
    # Towers that diverged give NaN both times. They pass here, so that the gate can say so.
    if found.shape != expected.shape or not np.allclose(
        found, expected, TOLERANCE, TOLERANCE, equal_nan=True
    ):
        raise DamagedError(
            f"{folder}: the {tower} tower no longer gives the vectors that it gave when it was "
            "trained.\nRestore the library versions that built it, or run `twotower run --fresh`."
        )
