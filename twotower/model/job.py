"""All that training is told."""

from dataclasses import dataclass
from pathlib import Path

from twotower.config.model import Train
from twotower.model.examples import Shape
from twotower.store.folder import Folder


@dataclass(frozen=True)
class Job:
    catalog: Path
    sequences: Path
    counts: Path
    parent: Path | None
    """The towers that a warm start continues from."""
    settings: Train
    dim: int
    shape: Shape
    replay: float
    """The share of users with no new event whose histories are trained on."""
    replay_seed: int
    exclude_seen: bool
    as_of: int
    """Epoch microseconds."""
    checkpoint: Folder | None = None
    """A file that outlives a failed attempt."""


def default_dim(rows: int) -> int:
    """Wide vectors keep more of an item's words apart, and cost a small catalogue nothing."""
    return 256 if rows <= 50_000 else 128 if rows <= 500_000 else 64
