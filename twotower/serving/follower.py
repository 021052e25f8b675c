"""What a reader serves, and how that follows the store's releases and updates."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import xxhash

from twotower.errors import TwoTowerError
from twotower.serving.overlay import with_update
from twotower.serving.request import Request, Result
from twotower.serving.validation import checked_ids
from twotower.serving.version import Version, open_version
from twotower.store.log import Canary
from twotower.tables.values import as_id
from twotower.version.store import Store
from twotower.version.updates import Update

log = logging.getLogger("twotower")
POLLS_BEFORE_RETRY = 30  # after a version failed to open, since each try reads all of it
VECTORS_WAIT_SECONDS = 10  # for the vectors of an update that raced a release


class Served(NamedTuple):
    """Both versions have the same update laid over them."""

    live: Version
    canary: Version | None = None
    share: float = 0

    def version_for(self, user_id: str | None) -> Version:
        """A hash of the user and the canary decides, so all readers agree, and for good.

        A larger share only adds users, and the next canary gets other ones.
        """
        if not self.canary or user_id is None:
            return self.live
        [user_id] = checked_ids("user_id", [user_id])
        place = xxhash.xxh3_64_intdigest(f"{self.canary.name} {as_id(user_id)}".encode()) / 2**64
        return self.canary if place < self.share else self.live

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        if not self.canary:
            return self.live.recommend_batch(requests)
        chosen = [self.version_for(request.user_id) for request in requests]
        results = {
            version: iter(
                version.recommend_batch(
                    [r for r, each in zip(requests, chosen, strict=True) if each is version]
                )
            )
            for version in set(chosen)
        }
        return [next(results[version]) for version in chosen]


class _Release(NamedTuple):
    live: str
    canary: Canary | None = None

    @property
    def names(self) -> list[str]:
        return [self.live, *([self.canary.version] if self.canary else [])]


class Follower:
    """Keeps `served` up to date. Whatever fails, what was served before goes on serving."""

    def __init__(self, store: Store, pinned: str | None) -> None:
        self.store, self.pinned = store, pinned
        self.lock = threading.Lock()
        self._opened: dict[str, Version] = {}
        self._waits_until: float | None = None
        self._taken: object = None
        self._failed: tuple[object, float] = None, 0
        wanted = self._wanted()
        self._release = _Release(wanted.live)
        self.served = self._laid_over(self._release)
        try:
            self._serve(wanted)
        except TwoTowerError as error:
            log.warning("Serving no canary: %s", error)

    def poll(self, seconds: float) -> None:
        """While nothing is new, this is one request to the store. It never raises."""
        news: object = "unreachable"
        with suppress(TwoTowerError):
            news = self.store.log.news()
        failed, retry_at = self._failed
        if news == self._taken or (news == failed and time.monotonic() < retry_at):
            return
        try:
            self._taken = None
            if self.refresh(may_wait=True) and news != "unreachable":
                self._taken = news
        except Exception as error:  # whatever went wrong, what is in use still serves
            log.warning("Still serving version %s: %s", self.served.live.name, str(error))
            self._failed = news, time.monotonic() + POLLS_BEFORE_RETRY * seconds

    def refresh(self, may_wait: bool = False) -> bool:
        """Take the last update and release, or raise. False means that it waits: see `_serve`."""
        with self.lock:
            try:  # the update first, since a version takes seconds to open, and may not
                self._serve(self._release, may_wait)
            finally:
                wanted = self._wanted()
                if self._release.live != wanted.live:  # nor may a canary hold back the live one
                    self._serve(_Release(wanted.live), may_wait)
                is_done = self._serve(wanted, may_wait)
            return is_done

    def _wanted(self) -> _Release:
        if self.pinned is not None:
            return _Release(self.pinned)
        head = self.store.log.head()
        return _Release(head.live or self.store.live(), head.canary)

    def _serve(self, release: _Release, may_wait: bool = False) -> bool:
        """Around a release, an update may lack a version's vectors, and so its new items.

        They or the next version follow at once. If neither does, the stock must not wait for ever.
        """
        if release == self._release and self.store.updates.head() == self.served.live.update:
            return True
        served = self._laid_over(release)
        if all(map(served.live.update.is_derived_for, release.names)):
            self._waits_until = None
        elif may_wait and self.pinned is None:
            self._waits_until = self._waits_until or time.monotonic() + VECTORS_WAIT_SECONDS
            if time.monotonic() < self._waits_until:
                return False
        if release != self._release:
            log.info("Serving version %s", " with the canary ".join(release.names))
        self.served, self._release = served, release
        self._opened = {name: self._opened[name] for name in release.names}
        return True

    def _laid_over(self, release: _Release) -> Served:
        for name in release.names:
            self._opened[name] = self._opened.get(name) or open_version(self.store, name)

        def with_both(update: Update) -> list[Version]:
            return [with_update(self._opened[n], self.store.updates, update) for n in release.names]

        live, *canary = self.store.updates.read(with_both)
        return Served(live, canary[0], release.canary.share) if release.canary else Served(live)
