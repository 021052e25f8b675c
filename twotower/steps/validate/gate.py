"""Which checks apply to a candidate, given what is live."""

from contextlib import suppress

import numpy as np

from twotower.config.operations import Gate
from twotower.errors import DamagedError
from twotower.serving.retriever import Retriever
from twotower.serving.version import Version
from twotower.steps.validate import quality, shifts, vectors
from twotower.steps.validate.survey import survey
from twotower.steps.validate.trial import Trial, recalls
from twotower.store.records import Check, Manifest, Quality, Verdict
from twotower.store.releases import brings_new_towers, must_catch_up
from twotower.store.store import MissingVersionError, Store

INDEX_USERS = 200
KNOWN_USERS = 2000
# The keys of [events] that decide whose events are read.
CHOOSING = ("user", "where", "window_days")


def check_integrity(store: Store, version: str) -> None:
    """What no promotion may skip: whole files, finite vectors, towers and index that match."""
    check = vectors.finite(_open(store, version).vectors)
    if not check.passed:
        raise DamagedError(f"{store.path(version)}: {check.message}. It cannot be served.")


def examine(store: Store, version: str, live: str | None, gate: Gate) -> Verdict:
    manifest = store.manifest(version)
    verdict = Verdict(version=version, against=live, gate=gate, checks=[])
    try:
        candidate = _open(store, version)
        checks = [vectors.finite(candidate.vectors)]
    except DamagedError as error:
        store.fetch(version)  # a changed file can be restored, so it raises and leaves no verdict
        checks = [Check(name="integrity", passed=False, message=str(error))]
    if not checks[0].passed:
        return verdict.model_copy(update={"checks": checks})

    trial, settings = Trial(candidate, manifest.facts["prepare"]), manifest.plan.settings
    checks.append(vectors.collapsed(candidate.vectors, trial.events))
    checks.append(vectors.index_recall(candidate, trial.some_users(INDEX_USERS), settings.index))
    lists = trial.ask(candidate)
    model, sellers = recalls(lists, trial.targets), recalls(trial.bestsellers(), trial.targets)
    checks.append(quality.against_bestsellers(model, sellers, trial.k))
    if ranked := manifest.facts.get("rank"):
        checks.append(
            Check(name="ranker", passed=ranked["shipped"] or None, message=ranked["message"])
        )

    rival = _rival(store, manifest, live)
    live_lists, live_recall, earlier = None, None, []
    if isinstance(rival, str):
        checks.append(Check(name="live version", passed=None, message=rival))
    else:
        live_manifest, live_lists = store.manifest(rival.name), trial.ask(rival)
        theirs = recalls(live_lists, trial.targets)
        live_recall = float(theirs.mean()) if len(theirs) else None
        checks.append(quality.against_live(model, theirs, trial.k, gate.tolerance))
        checks += _shifts(store, manifest, live_manifest, _still_known(candidate, rival), gate)
        earlier = _earlier_nights(store, manifest, live_manifest)

    tonight = None
    if len(model) >= quality.MIN_USERS:
        tonight = Quality(
            as_of=manifest.plan.as_of,
            users=len(model),
            k=trial.k,
            recall=model.mean(),
            bestsellers=sellers.mean(),
            live=live_recall,
            noise=quality.standard_error(model - sellers),
        )
        if brings_new_towers(manifest.plan):
            checks.append(quality.decline(tonight, earlier, gate.tolerance))
    found = {"quality": tonight, "earlier": earlier, "facts": survey(trial, lists, live_lists)}
    return verdict.model_copy(update={"checks": checks, **found})


def _open(store: Store, version: str) -> Version:
    return Retriever(store.location, version).current


def _rival(store: Store, manifest: Manifest, live: str | None) -> Version | str:
    """The live version, or why it is no measure for this candidate."""
    if live is None:
        return "nothing is live to compare with"
    try:
        if store.plan(live).as_of > manifest.plan.as_of:
            return f"{live} has seen this version's future, so they are not compared"
        return _open(store, live)
    except (DamagedError, MissingVersionError) as error:
        return f"{live} cannot be opened, so they are not compared: {error}"


def _still_known(candidate: Version, live: Version) -> np.ndarray:
    """Users are in hash order, so the first are a fair sample."""
    first = range(min(KNOWN_USERS, len(live.users)))
    active = np.flatnonzero([len(live.users.history(row).rows) for row in first])
    return candidate.users.ids.rows(live.users.ids.names(active)) >= 0


def _shifts(
    store: Store, new: Manifest, live: Manifest, known: np.ndarray, gate: Gate
) -> list[Check]:
    """What the config asks to be different is no sign of a bad export."""
    ours, theirs = new.plan.settings, live.plan.settings
    line, checks = [live], []
    with suppress(DamagedError, MissingVersionError):
        while len(line) < 4 and (previous := line[-1].plan.previous):
            line.append(store.manifest(previous))
    if ours.events.where == theirs.events.where:
        earlier = map(shifts.Activity.of, line)
        checks.append(shifts.last_day(shifts.Activity.of(new), earlier, gate.shift))
    if all(getattr(ours.events, key) == getattr(theirs.events, key) for key in CHOOSING):
        checks.append(shifts.history(new, live, known, gate.shift))
    # An overtaken catalogue never goes live; the re-embed that replaces it is checked instead.
    if not must_catch_up(new.plan, live.plan):
        now, before = (
            {*each.catalog.numeric} if each.catalog else set() for each in (ours, theirs)
        )
        facts = new.facts["prepare"], live.facts["prepare"]
        checks += shifts.catalog_shifts(*facts, now ^ before, gate.shift)
    return checks


def _earlier_nights(store: Store, new: Manifest, live: Manifest) -> list[Quality]:
    """The line of nights that led to the live version. Forcing past a decline starts it anew."""
    verdict = store.verdict(live.plan.version)
    if verdict is None:
        return []
    accepted = any(check.name == "slow decline" for check in verdict.failed)
    nights = [*([] if accepted else verdict.earlier), *filter(None, [verdict.quality])]
    by_as_of = {night.as_of: night for night in nights}
    return [n for n in by_as_of.values() if new.plan.as_of - n.as_of <= quality.MEMORY]
