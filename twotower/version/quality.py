"""How good lists were on held-out events: what a verdict keeps, and what `evaluate` finds."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel


class Standing(StrEnum):
    """Of our lists against other lists for the same users."""

    BETTER = "better"
    LEVEL = "level"
    """The difference is within noise."""
    WORSE = "worse"
    UNMEASURED = "unmeasured"

    @property
    def in_words(self) -> str:
        """As in "It is level with the baseline"."""
        words = {Standing.LEVEL: "level with", Standing.UNMEASURED: "not measured against"}
        return words.get(self, f"{self} than")


class Estimate(BaseModel, frozen=True):
    """A mean over users."""

    value: float
    noise: float | None = None
    """Half the width of its 95% interval. None where that is not known."""

    @property
    def low(self) -> float:
        return self.value - (self.noise or 0)

    @property
    def high(self) -> float:
        return self.value + (self.noise or 0)

    @property
    def standing(self) -> Standing:
        """What it says, if it is a lead."""
        if self.noise is None:
            return Standing.UNMEASURED
        if abs(self.value) <= self.noise:
            return Standing.LEVEL
        return Standing.BETTER if self.value > 0 else Standing.WORSE


class Scores(BaseModel, frozen=True):
    """How good one source's lists were."""

    name: str
    metrics: dict[str, Estimate]
    """By names such as "recall@10" and "ndcg@10", the shortest lists first."""


class RivalKind(StrEnum):
    BASELINE = "baseline"
    LIVE = "live"
    CONFIG = "config"
    """A further config that was given to `evaluate`."""
    FILE = "file"
    """A file of lists from another system."""


class Rival(Scores, frozen=True):
    """What our lists are compared with."""

    kind: RivalKind
    description: str = ""
    """How its lists are made, in a sentence."""
    lead: dict[str, Estimate]
    """Ours minus the rival's, with each user compared to themselves."""
    deciding_ks: list[int] | None = None
    """The lengths of list that decide the standing. None means all."""

    @property
    def deciding_leads(self) -> dict[str, Estimate]:
        """The leads in recall at those lengths."""
        if self.deciding_ks is None:
            return {name: lead for name, lead in self.lead.items() if name.startswith("recall")}
        return {f"recall@{k}": self.lead[f"recall@{k}"] for k in self.deciding_ks}

    @property
    def standing(self) -> Standing:
        """By recall. Lists that are better at one length and worse at another count as worse."""
        found = {lead.standing for lead in self.deciding_leads.values()}
        order = Standing.WORSE, Standing.BETTER, Standing.LEVEL
        return next((each for each in order if each in found), Standing.UNMEASURED)


class Results(BaseModel, frozen=True):
    """Our lists and their rivals, for the same users and the same held-out events."""

    users: int
    ks: list[int]
    """The lengths that the lists were cut to, ascending."""
    ours: Scores
    rivals: list[Rival]
    """The baselines come first, and of those the best."""

    @property
    def recalls(self) -> list[str]:
        """The names of these metrics."""
        return [f"recall@{k}" for k in self.ks]

    @property
    def baselines(self) -> list[Rival]:
        return [rival for rival in self.rivals if rival.kind is RivalKind.BASELINE]

    @property
    def best_baseline(self) -> Rival:
        return self.baselines[0]


class Quality(Results, frozen=True):
    """The lists that a version would serve, on the gate's held-out events."""

    as_of: datetime

    @property
    def is_behind_baseline(self) -> bool:
        return self.best_baseline.standing is Standing.WORSE

    @property
    def has_caught_up(self) -> bool:
        """With the best baseline, at every length. Noise gets no benefit of the doubt."""
        return all(lead.value >= 0 for lead in self.best_baseline.deciding_leads.values())

    @property
    def live(self) -> Rival | None:
        """The version that was live, if the two could be compared."""
        return next((rival for rival in self.rivals if rival.kind is RivalKind.LIVE), None)


class Segment(Results, frozen=True):
    """The results for some of the users, or for some of their held-out events."""

    name: str
    description: str


class Evaluation(BaseModel, frozen=True):
    """What `twotower evaluate` finds."""

    hidden_from: datetime
    """Everything was built from the events before this time."""
    last_event: datetime
    days: float
    """How many days were hidden."""
    items: int
    visible_events: int
    hidden_events: int
    new_users: int
    """Users who have hidden events only. They are not scored."""
    overall: Results
    segments: list[Segment]
    """Repeats and new items, then light and heavy users. One with too few users is left out."""
    notes: list[str] = []
    """Sentences on what to bear in mind, such as users that a file of lists lacks."""
