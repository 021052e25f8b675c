"""A store's pages, and how they are kept up to date."""

import logging
from contextlib import suppress

from pydantic import ValidationError

from twotower.report import curves
from twotower.report.catalog_change import catalog_change
from twotower.report.overview import LOG_LINES, Overview, Row, read_overview
from twotower.report.rendering import render
from twotower.report.watch import things_to_watch
from twotower.version.reports import INDEX
from twotower.version.runs import VERSION_ID
from twotower.version.store import UNUSABLE, Store

log = logging.getLogger("twotower")


def refresh_pages(store: Store) -> bool:
    """Write the pages that are missing or out of date, and return whether that worked.

    Call it after any change of the log or of a verdict. It never raises, and it goes by the store
    and not by what the caller did, so it also mends what an earlier call left undone.
    """
    try:
        written, present = _written(store), store.reports.names()
        # A writer that races with this may be overwritten, so look again after writing.
        while (overview := read_overview(store, written)) != written or _lacks(present, overview):
            _write(store, overview, written, present)
            written, present = overview, {INDEX, *overview.rows}
    except Exception as error:
        log.warning("The reports may be out of date. `twotower report` renews them. %s", error)
        return False
    return True


def current_overview(store: Store) -> Overview:
    return read_overview(store, _written(store))


def _written(store: Store) -> Overview:
    with suppress(ValidationError):
        return Overview.model_validate_json(store.reports.overview() or b"")
    return Overview()


def _lacks(present: set[str], overview: Overview) -> bool:
    return bool(overview.rows) and not present >= {INDEX, *overview.rows}


def _write(store: Store, overview: Overview, written: Overview, present: set[str]) -> None:
    for version, row in overview.rows.items():
        if row != written.rows.get(version) or version not in present:
            store.reports.put_page(version, version_page(store, row))
    for version in filter(VERSION_ID.fullmatch, present - overview.rows.keys()):
        store.reports.delete(version)
    store.reports.put_page(INDEX, index_page(overview))
    store.reports.put_overview(overview.model_dump_json().encode())


def version_page(store: Store, row: Row, is_copy: bool = False) -> str:
    """A copy lies apart from the other pages, so it has no links."""
    try:
        manifest, verdict = store.manifest(row.version), store.verdict(row.version)
    except UNUSABLE as error:  # it was intact when its row was made
        return render("unreadable.html", row=row, error=str(error))
    stats, quality = manifest.stats, verdict.quality if verdict else None
    return render(
        "version.html",
        row=row,
        is_copy=is_copy,
        linked=[] if is_copy else row.links,
        manifest=manifest,
        verdict=verdict,
        quality=quality,
        watch=things_to_watch(manifest, verdict),
        change=catalog_change(store, manifest.plan),
        training=curves.training_chart(stats.train),
        search=curves.index_chart(stats.index),
        setting=curves.setting_in_use(stats.index),
        nights=curves.quality_charts(verdict.earlier if verdict else [], quality, "this version"),
    )


def index_page(overview: Overview) -> str:
    live = overview.rows.get(overview.live or "")
    quality = live.build.quality if live else None
    return render(
        "index.html",
        overview=overview,
        linked=overview.rows,
        live=live,
        log=overview.log[-LOG_LINES:],
        nights=curves.quality_charts(overview.nights, quality, "the live version"),
    )
