"""Which checks apply to a candidate, given what is live."""

from contextlib import closing
from pathlib import Path

import numpy as np

from twotower.config.operations import Gate
from twotower.errors import DamagedError
from twotower.serving.retriever import Retriever
from twotower.steps.validate import quality, shifts, vectors
from twotower.steps.validate.trial import Trial, recalls
from twotower.store.records import Check, Manifest, Quality, Verdict
from twotower.store.releases import brings_new_towers
from twotower.store.store import MissingVersionError, Store

INDEX_USERS = 200


def check_integrity(store: Store, version: str) -> None:
    """What no promotion may skip: whole files, finite vectors, towers and index that match."""
    check = vectors.finite(_vectors(store.fetch(version)[0]))
    if not check.passed:
        raise DamagedError(f"{store.path(version)}: {check.message}. It cannot be served.")
    Retriever(store.location, version=version).close()


def examine(store: Store, version: str, live: str | None, gate: Gate) -> Verdict:
    folder, manifest = store.fetch(version)
    checks = [vectors.finite(_vectors(folder))]
    verdict = Verdict(version=version, against=live, gate=gate, checks=checks)
    if verdict.failed:
        return verdict
    try:
        candidate = Retriever(store.location, version=version)
    except DamagedError as error:
        checks.append(Check(name="integrity", passed=False, message=str(error)))
        return verdict.model_copy(update={"checks": checks})

    trial, settings = Trial(folder, manifest), manifest.plan.settings
    with closing(candidate):
        checks.append(vectors.collapsed(_vectors(folder), trial.events))
        checks.append(
            vectors.index_recall(candidate, trial.some_users(INDEX_USERS), settings.index)
        )
        lists = trial.ask(candidate, settings)
    model, sellers = recalls(lists, trial.targets), recalls(trial.bestsellers(), trial.targets)
    checks.append(quality.against_bestsellers(model, sellers, trial.k))

    rival = _rival(store, manifest, live)
    live_lists, live_recall, earlier = None, None, []
    if isinstance(rival, str):
        checks.append(Check(name="live version", passed=None, message=rival))
    else:
        live_manifest, retriever = rival
        with closing(retriever):
            live_lists = trial.ask(retriever, live_manifest.plan.settings)
        theirs = recalls(live_lists, trial.targets)
        live_recall = float(theirs.mean()) if len(theirs) else None
        checks.append(quality.against_live(model, theirs, trial.k, gate.tolerance))
        checks += _shifts(manifest, live_manifest, gate)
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
    return verdict.model_copy(update={"checks": checks, "quality": tonight, "earlier": earlier})


def _vectors(folder: Path) -> np.ndarray:
    return np.load(folder / "vectors.npy", mmap_mode="r")


def _rival(store: Store, manifest: Manifest, live: str | None) -> tuple[Manifest, Retriever] | str:
    """The live version, or why it is no measure for this candidate."""
    if live is None:
        return "nothing is live to compare with"
    try:
        rival = store.manifest(live)
        if rival.plan.as_of > manifest.plan.as_of:
            return f"{live} has seen this version's future, so they are not compared"
        return rival, Retriever(store.location, version=live)
    except (DamagedError, MissingVersionError) as error:
        return f"{live} cannot be opened, so they are not compared: {error}"


def _shifts(new: Manifest, live: Manifest, gate: Gate) -> list[Check]:
    checks = [shifts.last_day(shifts.Activity.of(new), shifts.Activity.of(live), gate.shift)]
    # An overtaken catalogue never goes live; the re-embed that replaces it is checked instead.
    if not new.plan.has_older_catalog_than(live.plan):
        checks += shifts.catalog_shifts(new.facts["prepare"], live.facts["prepare"], gate.shift)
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
