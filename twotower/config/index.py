"""What the index must achieve, and within how much memory."""

from pydantic import Field, NonNegativeInt, PositiveFloat

from twotower.config.section import Section


class Index(Section):
    recall: float = Field(default=0.95, gt=0, le=1)
    """The share of the exact top k that a search finds, on average over users."""
    k: int = Field(default=500, ge=1, le=10_000)
    """The k at which recall is verified and reported. Other values of k are tuned as well."""
    memory_gb: PositiveFloat = 8
    """The most that the index may take. Past it, codes are halved; past that, the run stops."""
    exact_up_to: NonNegativeInt = 50_000
    """A catalogue of up to this many items is searched exactly."""
