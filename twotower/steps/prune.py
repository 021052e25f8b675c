"""Delete the versions that nothing needs, and the working files of builds that are over."""

from twotower.config import Config
from twotower.run import runs_folder
from twotower.store.releases import prune_versions
from twotower.store.store import Store


def prune(config: Config, after: str | None = None, dry_run: bool = False) -> dict[str, list[str]]:
    """Return what went. `after` is the version of the run that this step ends."""
    store, folder = Store(config.store), runs_folder(config)
    if after and store.has(after):
        store.runs.end(after)
    # Listed before asking which are under way, so that a build starting now is in neither.
    builds = {*folder.folders(), *store.runs.names()}
    over = sorted(builds - store.runs.under_way())
    for name in [] if dry_run else over:
        store.runs.delete(name)
        (folder / name).delete()
    versions = prune_versions(store, config.prune, {after} if after else set(), dry_run)
    return {"versions": versions, "workdirs": over}
