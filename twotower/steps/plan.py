"""Freeze the as-of, the settings and the input files, which together name the version."""

import logging
from datetime import UTC, datetime, timedelta
from importlib.metadata import version as installed
from itertools import count
from typing import Any

from twotower.config import Config, Settings
from twotower.config.inputs import Source
from twotower.errors import DamagedError, InputError, needs_extra
from twotower.spark import session
from twotower.steps.encode import pin_encoders
from twotower.store.checksums import digest
from twotower.store.folder import Folder
from twotower.store.records import Plan
from twotower.store.store import MissingVersionError, Store
from twotower.tables.files import InputFile, list_files, newest_snapshot
from twotower.times import iso, now

log = logging.getLogger("twotower")
# The catalogue's keys that the item tower is built from. Its other keys are free to change.
FEATURES = ("text", "categorical", "numeric", "image", "vector")


def plan_night(config: Config, as_of: datetime | None = None, fresh: bool = False) -> Plan:
    store, settings, started = Store(config.store), config.settings, now()
    as_of = as_of.astimezone(UTC) if as_of else started.replace(microsecond=0)
    if as_of > started:
        raise InputError(f"The as-of {iso(as_of)} is in the future. Give one up to now.")
    sources = {"events": settings.events, "catalog": settings.catalog, "users": settings.users}
    inputs = {
        name: input_files(config, source, as_of) for name, source in sources.items() if source
    }
    dated = settings.catalog and settings.catalog.is_dated
    if settings.rank:
        with needs_extra("rank"):  # now, and not after the training
            import lightgbm  # noqa: F401
    encoders = pin_encoders(settings)
    live = _whole_live_version(store)
    parent = live if live and not fresh and _may_continue(store, live, settings, as_of) else None
    if parent and parent.encoders != encoders:
        parent = None
    return _begin(
        store,
        (fresh,),
        kind="nightly",
        as_of=as_of,
        catalog_time=as_of.replace(hour=0, minute=0, second=0, microsecond=0) if dated else started,
        planned_at=started,
        night_at=started,
        fresh_as_of=parent.fresh_as_of if parent else as_of,
        settings=settings,
        inputs=inputs,
        encoders=encoders,
        parent=parent and parent.version,
        previous=live and live.version,
    )


def plan_reembed(config: Config, towers: str | None = None) -> Plan:
    """Plan the live towers, or those of a version that is not live yet, on the newest catalogue."""
    store, started = Store(config.store), now()
    name = towers or store.live()
    parent = store.manifest(name).plan
    if config.catalog is None:
        raise InputError("A re-embed reads the catalogue, and the config has no [catalog].")
    old = parent.settings.catalog
    features = {
        key: getattr(old or type(config.catalog).model_construct(), key) for key in FEATURES
    }
    catalog = config.catalog.model_copy(update=features)
    settings = parent.settings.model_copy(
        update={"catalog": catalog, "index": config.index, "serve": config.serve}
    )
    if waiting := _differences(_flat(settings), _flat(config.settings)):
        log.warning("A re-embed keeps its towers, so the next night applies: %s.", waiting)
    catalog_time = newest_snapshot(catalog) or started
    if catalog.is_dated and parent.reads_snapshot and catalog_time < parent.catalog_time:
        raise InputError(
            f"{catalog.name}: the newest snapshot with any rows is of {catalog_time:%Y-%m-%d}, and "
            f"{name} has that of {parent.catalog_time:%Y-%m-%d}.\n"
            "A re-embed never goes back to an older catalogue. Restore or finish the newer one."
        )
    return _begin(
        store,
        (name, towers is not None),
        kind="reembed",
        as_of=parent.as_of,
        catalog_time=catalog_time,
        planned_at=started,
        night_at=parent.night_at,
        fresh_as_of=parent.fresh_as_of,
        settings=settings,
        inputs={"catalog": input_files(config, catalog, catalog_time)},
        encoders=parent.encoders,
        parent=name,
        previous=name,
        catches_up=towers is not None,
    )


def input_files(config: Config, source: Source, as_of: datetime) -> list[InputFile]:
    if source.table:
        from twotower.steps.prepare.inputs import table_inputs

        return table_inputs(session(config.spark), source, as_of, Folder(config.workdir))
    return list_files(source, as_of)


def _begin(store: Store, identity: tuple[object, ...], **fields: Any) -> Plan:
    plan = Plan(version="", **fields)
    frozen = plan.model_dump(mode="json", include={"as_of", "settings", "inputs", "encoders"})
    # A pruned name is never used again, so a slow prune cannot delete a rebuild's files.
    names = (
        f"{plan.as_of:%Y%m%dT%H%M%SZ}-{digest([frozen, identity, installed('twotower'), n])[:10]}"
        for n in count()
    )
    name = next(name for name in names if not store.was_pruned(name))
    if store.has(name):
        store.runs.touch(name)
        return store.manifest(name).plan
    if not all(Folder(seal.folder).exists() for seal in store.runs.seals(name).values()):
        log.warning("The workdir lost the finished steps of %s, so it starts over.", name)
        store.runs.delete(name)
    earlier = store.runs.plan(name)
    if earlier and earlier.previous and store.was_pruned(earlier.previous):
        store.runs.delete(name)
    return store.runs.begin(plan.model_copy(update={"version": name}))


def _whole_live_version(store: Store) -> Plan | None:
    """A damaged live version is no base to build on, and no reason not to replace it."""
    live = store.log.live()
    try:
        return store.check(live).plan if live else None
    except (DamagedError, MissingVersionError) as error:
        log.warning("Building without the live version. %s", error)
        return None


def _may_continue(store: Store, live: Plan, settings: Settings, as_of: datetime) -> bool:
    """Whether tonight's training may start from the live towers."""
    return (
        live.as_of < as_of < live.fresh_as_of + timedelta(days=settings.train.fresh_days)
        and _tower_settings(live.settings) == _tower_settings(settings)
        and not store.log.head().rolled_back
        and not any(verdict.failed for verdict in store.verdicts_since(live.night_at))
    )


def _tower_settings(settings: Settings) -> dict[str, object]:
    """Everything but where the files are and how the towers are served."""
    free = ("index.", "serve.", "train.workers", "train.fresh_days", "catalog.filterable")
    return {
        key: value
        for key, value in _flat(settings).items()
        if not key.startswith(free) and key.partition(".")[2] not in Source.model_fields
    }


def _flat(settings: Settings) -> dict[str, object]:
    return {
        f"{table}.{key}": value
        for table, keys in settings.model_dump(mode="json").items()
        for key, value in (keys or {}).items()
    }


def _differences(old: dict[str, object], new: dict[str, object]) -> str:
    return ", ".join(key for key in old | new if old.get(key) != new.get(key))
