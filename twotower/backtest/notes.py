"""What to bear in mind about the figures, given the config and the hidden events."""

from collections.abc import Iterator
from dataclasses import replace

from twotower.backtest.hidden import Hidden
from twotower.config import Config
from twotower.evaluation.holdout import HeldOutUser, ListRules
from twotower.serving.version import Version

WORTH_A_NOTE = 0.05


def notes_on_setup(
    config: Config, version: Version, rules: ListRules, hidden: Hidden, users: list[HeldOutUser]
) -> Iterator[str]:
    if not hidden.is_everyone:
        yield "The scored users are a random sample."
    if (share := hidden.share_unlisted(version, rules)) > WORTH_A_NOTE:
        yield f"{share:.0%} of the hidden events do not count: their items were not listed."
    if rules.exclude_seen:
        with_repeats = hidden.users(version, replace(rules, exclude_seen=False))
        kept, taken = (sum(len(user.targets) for user in each) for each in (users, with_repeats))
        if (share := 1 - kept / taken) > WORTH_A_NOTE:
            yield (
                f"{share:.0%} of the items that users took do not count: they had had them before, "
                "and [serve] exclude_seen rules those out. Where people buy again, set it to false."
            )
    if any(source and not source.is_dated for source in (config.catalog, config.users)):
        yield (
            "The catalogue or the users' table has no {date} in its path, so the build read "
            "today's. A column that sums up recent sales would give the hidden days away."
        )
    if config.rank and not version.ranker:
        yield "The ranker did not beat plain retrieval, so the version was built without it."
