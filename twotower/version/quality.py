"""How good a version's lists were on held-out events, as its verdict keeps it."""

from datetime import datetime

from pydantic import BaseModel


class Quality(BaseModel, frozen=True):
    """Recall@k on the gate's held-out events: the version's, and that of what it is compared to."""

    as_of: datetime
    users: int
    k: int
    recall: float
    bestsellers: float
    live: float | None = None
    noise: float
    """The standard error of the difference between `recall` and `bestsellers`."""
