"""The release decision, as a table of cases."""

import pytest

from tests.versions import midnight, plan_of
from twotower.release.decision import ON_HOLD, CatchUp, Keep, Mode, Promote, decide
from twotower.store.log import Entry
from twotower.version.plan import CatalogState, Night

AUTO, HAND, BUILD = Mode.AUTOMATIC, Mode.BY_HAND, Mode.BUILD_ONLY


def version(name, towers, catalog, planned=0, reembeds=None, snapshot=None):
    """The towers' as-of and the time when the catalogue was read are day numbers."""
    state = CatalogState(
        fingerprint=str(catalog),
        read_at=midnight(catalog),
        snapshot=snapshot and midnight(snapshot),
    )
    night = Night(midnight(towers), midnight(towers + planned))
    return plan_of(name, night=night, catalog=state, reembeds=reembeds)


LIVE = version("live", towers=5, catalog=5)
USUAL = Entry(live="live", newest=LIVE.night, retired={"old": midnight(5)})
# The night of day 7 went live, and was rolled back.
ROLLED_BACK = Entry(
    live="live", newest=(midnight(7), midnight(7)), retired={"bad": midnight(8)}, on_hold=True
)
RESUMED = ROLLED_BACK.model_copy(update={"on_hold": False})

# The candidate, the log's last entry, the mode, and the decision. Text is part of a Keep's reason.
CASES = {
    "the first night": (version("new", 1, 1), Entry(), AUTO, Promote()),
    "the next night": (version("new", 6, 6), USUAL, AUTO, Promote()),
    "the next night, on the same catalogue": (version("new", 6, 5), USUAL, AUTO, Promote()),
    "the live version again": (LIVE, USUAL, AUTO, "live already"),
    "the live version, with no promotion": (LIVE, USUAL, BUILD, "live already"),
    "a night with no promotion": (version("new", 6, 6), USUAL, BUILD, "without promotion"),
    "a backfill": (version("new", 4, 6), USUAL, AUTO, "a newer as-of, 2024-01-06T00:00:00Z"),
    "a backfill by hand": (version("new", 4, 4), USUAL, HAND, Promote()),
    "corrected input": (version("new", 5, 6, planned=1), USUAL, AUTO, Promote()),
    "the input before its correction": (version("new", 5, 4, -1), USUAL, AUTO, "same as-of"),
    "a version that was live": (version("old", 4, 4), USUAL, AUTO, "live before"),
    "a version that was live, by hand": (version("old", 4, 4), USUAL, HAND, Promote()),
    "a night that a re-embed overtook": (version("new", 6, 4), USUAL, AUTO, CatchUp("new")),
    "the same by hand": (version("new", 6, 4), USUAL, HAND, CatchUp("new")),
    "its catch-up": (version("both", 6, 6, reembeds="new"), USUAL, AUTO, Promote()),
    "its catch-up, overtaken": (version("both", 6, 4, 0, "new"), USUAL, AUTO, CatchUp("both")),
    "a re-embed": (version("new", 5, 6, reembeds="live"), USUAL, AUTO, Promote()),
    "a re-embed, overtaken": (version("new", 4, 6, 0, "old"), USUAL, AUTO, CatchUp("live")),
    "the same, with nothing newer": (version("new", 4, 4, 0, "old"), USUAL, AUTO, "no longer live"),
    "the same by hand, as it is": (version("new", 4, 6, 0, "old"), USUAL, HAND, Promote()),
    "a night on hold": (version("new", 8, 8), ROLLED_BACK, AUTO, ON_HOLD),
    "an overtaken night on hold": (version("new", 8, 4), ROLLED_BACK, AUTO, ON_HOLD),
    "a night by hand, on hold": (version("new", 8, 8), ROLLED_BACK, HAND, Promote()),
    "a re-embed on hold": (version("new", 5, 8, reembeds="live"), ROLLED_BACK, AUTO, Promote()),
    "a re-embed of what was rolled back": (
        version("new", 7, 8, reembeds="bad"), RESUMED, AUTO, CatchUp("live"),
    ),
    "what was rolled back, resumed": (version("bad", 7, 7), RESUMED, AUTO, "live before"),
    "what was rolled back, by hand": (version("bad", 7, 4), ROLLED_BACK, HAND, Promote()),
    "a night below the one rolled back": (version("new", 6, 8), RESUMED, AUTO, "a newer as-of"),
    "that night, corrected": (version("new", 7, 8, planned=1), RESUMED, AUTO, Promote()),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_decision(case):
    candidate, head, mode, expected = CASES[case]
    decision = decide(candidate, head, LIVE if head.live else None, mode)
    if isinstance(expected, str):
        assert isinstance(decision, Keep) and expected in decision.reason
    else:
        assert decision == expected


def test_a_damaged_live_version_is_replaced_but_not_by_an_older_night():
    assert decide(version("new", 6, 1), USUAL, None, AUTO) == Promote()
    assert isinstance(decide(version("new", 4, 9), USUAL, None, AUTO), Keep)


def test_snapshots_are_ordered_by_their_dates_and_not_by_when_they_were_read():
    live = version("live", 5, catalog=5, snapshot=7)
    assert decide(version("new", 6, catalog=9, snapshot=6), USUAL, live, AUTO) == CatchUp("new")
    assert decide(version("new", 6, catalog=4, snapshot=8), USUAL, live, AUTO) == Promote()
