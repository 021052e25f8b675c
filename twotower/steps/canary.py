"""Start, resize or end a canary, by one write to the release log."""

from twotower.config import Config
from twotower.errors import InputError, MissingVersionError
from twotower.release.actions import append_release, warn_of_older_catalog
from twotower.release.gate import check_integrity
from twotower.run import Run
from twotower.steps.validate import validate_against
from twotower.store.log import Canary, Entry
from twotower.version.store import Store


def canary(config: Config, version: str, share: float, reason: str, force: bool) -> Entry:
    """Return the log's last entry. A new canary faces the gate, as a promotion by hand does."""
    if not 0 <= share <= 1:
        raise InputError(f"The share is {share:g}. Give one from 0 to 1: 0.05 is 5% of the users.")
    store, wanted = Store(config.store), Canary(version=version, share=share) if share else None
    while True:
        live, head = store.live(), store.log.head()
        running = head.canary.version if head.canary else None
        if running not in (None, version):
            raise InputError(
                f"{running} is the canary.\nEnd it first: `twotower canary {running} --share 0`."
            )
        if head.canary == wanted:
            store.manifest(version)
            return head
        if not running:
            if version == live:
                raise InputError(f"{version} is live. A canary is a version that is not.")
            _check(Run(config, store.manifest(version).plan), head, force)
        entry = head.successor("canary", reason, canary=wanted, forced=force and not running)
        if live == head.live and append_release(store, entry):
            return entry


def _check(run: Run, head: Entry, force: bool) -> None:
    store, version = run.store, run.plan.version
    if version in head.being_pruned:
        raise MissingVersionError(f"Version {version} has been pruned.")
    if not force:
        validate_against(run, head.live)
    store.check(version)
    check_integrity(store, version)
    warn_of_older_catalog(run.plan, store.plan_if_usable(head.live))
