"""The towers and how they are trained."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, ValidationInfo

from twotower.config.section import Section, resolve


def _folder_or_name(model: str, info: ValidationInfo) -> str:
    """A folder beside the config file wins over a hub name. A stored plan has decided already."""
    base = (info.context or {}).get("base")
    folder = resolve(model, base) if base else model
    return folder if Path(folder).is_dir() else model


Pretrained = Annotated[str, AfterValidator(_folder_or_name)]


class Model(Section):
    dim: int | None = Field(default=None, ge=8, le=1024)
    """The width of a vector. By default 128; 256 for 5,000 to 50,000 items; 64 above 500,000."""
    layers: int | None = Field(default=None, ge=1, le=8)
    """The user tower's layers of self-attention. By default 1, or 2 for many long histories."""
    width: int | None = Field(default=None, ge=16, le=1024, multiple_of=8)
    """The size of the user tower's hidden vectors. By default 64, or 96 for many long histories."""
    history: int | None = Field(default=None, ge=2, le=1024)
    """How many of a user's newest events are read. By default 32, 64 or 128, by the mean length."""
    text_encoder: Pretrained | None = None
    """A sentence-transformers model for the text columns, by hub name or folder."""
    image_encoder: Pretrained | None = None
    """A transformers vision model for the image column, by hub name or folder."""


class Train(Section):
    logq: Literal["counts", "streaming", "none"] = "counts"
    """Where the chance of being a negative comes from. "none" is there to measure the harm."""
    predict: Literal["upcoming", "next"] = "upcoming"
    """What a user wants over the coming days, or "next": the very next event, at any date."""
    epochs: PositiveInt | None = None
    """The most passes over the events. By default from 10 for a small log to 2 for a large one."""
    minutes: float | None = Field(default=None, gt=0)
    """A limit on training's time. A run that reaches it cannot be reproduced exactly."""
    seed: NonNegativeInt = 0
    """The same input and seed give the same towers on the same machine."""
    workers: PositiveInt = 1
    """How many processes train together, through Spark's TorchDistributor."""
    fresh_days: PositiveInt = 7
    """How many days warm starts go on before training starts from nothing again."""
