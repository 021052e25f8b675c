"""From the config to a version's `Spec`, and back for a re-embed."""

from twotower.columns import InputColumn, Role
from twotower.config import Settings
from twotower.config.inputs import Catalog
from twotower.config.rank import Rank
from twotower.features.images import image_folder
from twotower.version.spec import EventSelection, PinnedEncoder, Spec, TowerSpec


def spec_of(settings: Settings, encoders: dict[Role, PinnedEncoder]) -> Spec:
    """The one translation from the config's names to those that a version records."""
    events, catalog, users, train = (
        settings.events,
        settings.catalog,
        settings.users,
        settings.train,
    )
    user_columns = [InputColumn(Role.CONTEXT, name) for name in events.context]
    if users:
        user_columns += _columns({Role.CATEGORICAL: users.categorical, Role.NUMERIC: users.numeric})
    towers = TowerSpec(
        events=EventSelection(
            user=events.user,
            item=events.item,
            time=events.time,
            time_format=events.time_format,
            timezone=events.timezone,
            where=events.model_dump(mode="json")["where"],
            window_days=events.window_days,
            type=events.type,
            types=events.types,
            guests=events.guests,
        ),
        item_columns=_item_columns(catalog) if catalog else [],
        user_columns=user_columns,
        encoders=encoders,
        exclude_seen=settings.exclude_seen is True,
        ranker_holdout=settings.rank is not None,
        dim=settings.model.dim,
        layers=settings.model.layers,
        width=settings.model.width,
        history=settings.model.history,
        minutes=train.minutes,
        logq=train.logq,
        predict=train.predict,
        epochs=train.epochs,
        seed=train.seed,
    )
    return Spec(
        towers=towers,
        filters=list(dict.fromkeys(catalog.filterable)) if catalog else [],
        timezone=catalog.timezone if catalog else "UTC",
        exclude_seen=settings.exclude_seen,
        candidates=(settings.rank or Rank()).candidates,
        decimal=catalog.decimal if catalog else None,
        encoding=catalog.encoding if catalog else "utf-8",
        image_folder=image_folder(catalog.path) if catalog and catalog.image else "",
    )


def changed_settings(old: TowerSpec, new: TowerSpec) -> list[str]:
    """What differs, as the config calls it."""
    names = {
        "events": "[events]",
        "item_columns": "the columns of [catalog]",
        "user_columns": "context and [users]",
        "ranker_holdout": "[rank]",
    }
    return [names.get(key, key) for key, value in new if value != getattr(old, key)]


def _item_columns(catalog: Catalog) -> list[InputColumn]:
    return _columns(
        {
            Role.TEXT: catalog.text,
            Role.CATEGORICAL: catalog.categorical,
            Role.NUMERIC: catalog.numeric,
            Role.IMAGE: [catalog.image] if catalog.image else [],
            Role.VECTOR: [catalog.vector] if catalog.vector else [],
        }
    )


def _columns(names: dict[Role, list[str]]) -> list[InputColumn]:
    return [InputColumn(role, name) for role in names for name in names[role]]


def with_features_of(towers: TowerSpec, catalog: Catalog) -> Catalog:
    """Today's catalogue, with the columns that these towers were trained on."""
    features = {
        "text": towers.item_names(Role.TEXT),
        "categorical": towers.item_names(Role.CATEGORICAL),
        "numeric": towers.item_names(Role.NUMERIC),
        "image": next(iter(towers.item_names(Role.IMAGE)), None),
        "vector": next(iter(towers.item_names(Role.VECTOR)), None),
    }
    return catalog.model_copy(update=features)


def with_columns_of(spec: Spec, catalog: Catalog) -> Catalog:
    """Today's catalogue, with a version's columns too: a change holds for both it and the next."""
    then = with_features_of(spec.towers, catalog).model_copy(update={"filterable": spec.filters})
    update: dict[str, object] = {
        key: list(dict.fromkeys([*getattr(catalog, key), *getattr(then, key)]))
        for key in ("text", "categorical", "numeric", "filterable")
    }
    update |= {key: getattr(then, key) or getattr(catalog, key) for key in ("image", "vector")}
    return catalog.model_copy(update=update)
