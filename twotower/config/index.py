"""What the index must achieve, and within how much memory."""

from pydantic import Field, PositiveFloat, PositiveInt

from twotower.config.section import Section


class Index(Section):
    recall: float = Field(0.95, gt=0, le=1)
    k: PositiveInt = 500
    memory_gb: PositiveFloat = 8
