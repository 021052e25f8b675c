"""The towers and how they are trained."""

from typing import Literal

from pydantic import PositiveInt

from twotower.config.section import Section


class Model(Section):
    dim: PositiveInt = 64
    text_encoder: str | None = None
    image_encoder: str | None = None


class Train(Section):
    logq: Literal["counts", "streaming", "none"] = "counts"
    epochs: PositiveInt = 30
    seed: int = 0
    workers: PositiveInt = 1
    fresh_days: PositiveInt = 7
