"""What an update means for one version's vectors. Changes and events alone hold for any version."""

from twotower.serving.overlay import with_update
from twotower.serving.version import Version, open_version
from twotower.updates.embed import embed_changed
from twotower.updates.trend import moved_items
from twotower.version.item_vectors import ITEM_VECTORS
from twotower.version.store import Store
from twotower.version.updates import Derived, Update


def with_derived(store: Store, stored: Version, draft: Update) -> Update:
    """Those of the served versions stay too, and the last other's, for readers that lag."""
    embedded, restored = embed_changed(store, stored, draft)
    none = store.updates.new_part(draft.number, ITEM_VECTORS.empty_table())
    derived = Derived(
        embedded=embedded, restored=restored, moved=none, fitted=none, revision=draft.revision
    )
    unmoved = with_update(stored, store.updates, draft.but(derived={stored.name: derived}))
    moved, fitted = (store.updates.new_part(draft.number, each) for each in moved_items(unmoved))
    derived = derived.model_copy(update={"moved": moved, "fitted": fitted})
    others = [name for name in draft.derived if name != stored.name]
    wanted = {*others[-1:], *store.log.head().served}
    kept = {name: draft.derived[name] for name in others if name in wanted}
    return draft.but(derived=kept | {stored.name: derived})


def derive_for(store: Store, name: str) -> None:
    """Write an update that only adds this version's vectors, unless the last one has them."""

    def attempt(head: Update) -> bool:
        if head.is_derived_for(name):
            return True
        draft = head.but(number=head.number + 1)
        return store.updates.append(with_derived(store, open_version(store, name), draft))

    while not store.updates.read(attempt):
        pass
