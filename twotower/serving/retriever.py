"""The reader of a store: it answers from the live version, and follows releases by itself."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import faiss
import torch

from twotower.serving.audience import Audience, find_audience
from twotower.serving.overlay import with_last_update
from twotower.serving.request import EventType, Request, Result, request_of
from twotower.serving.validation import checked_ids
from twotower.serving.version import Version, open_version
from twotower.version.store import Store

log = logging.getLogger("twotower")
POLLS_BEFORE_RETRY = 30  # after a version failed to open, since each try reads all of it
Newest = TypeVar("Newest")


def _one_thread() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang."""
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)


os.register_at_fork(after_in_child=_one_thread)


class Retriever:
    """Recommendations from a store's live version, or from a pinned one.

    One Retriever serves any number of threads, and on disk survives a fork. A background thread
    looks for a release or an update every `poll_seconds`, opens and verifies it, then swaps one
    reference: no request waits for it or sees two of either. If that fails, the old one stays.
    """

    def __init__(
        self, store: str | os.PathLike[str], version: str | None = None, poll_seconds: float = 1
    ) -> None:
        self._store = Store(store)
        self._pinned = version is not None
        self._poll_seconds = poll_seconds
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._followers: dict[int, threading.Thread] = {}
        self._stored = open_version(self._store, self._store.live() if version is None else version)
        self._current = with_last_update(self._stored, self._store.updates)
        self._follow()

    @property
    def current(self) -> Version:
        """The version being served. Hold on to it to ask one version several things."""
        self._follow()
        return self._current

    @property
    def version(self) -> str:
        return self.current.name

    def recommend(
        self,
        history: Sequence[str] | None = None,
        *,
        user_id: str | None = None,
        k: int = Request.k,
        **options: Any,
    ) -> Result:
        """The top k items for a history or a user. The options are the fields of `Request`."""
        return self.recommend_batch(
            [request_of({"history": history, "user_id": user_id, "k": k} | options)]
        )[0]

    def similar(self, item_id: str, *, k: int = Request.k, **options: Any) -> Result:
        """The k items most like this one, by cosine. The options are the fields of `Request`."""
        checked_ids("item_id", [item_id])
        return self.recommend(similar_to=item_id, k=k, **options)

    def audience(
        self,
        item_id: str,
        k: int = Request.k,
        *,
        exclude_seen: bool | Collection[EventType] | None = None,
    ) -> Audience:
        """The k users most likely to take this item. An unknown item is an InputError."""
        return find_audience(self.current, item_id, k, exclude_seen)

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        """Answer many requests from one version, faster than one by one."""
        return self.current.recommend_batch(requests)

    def refresh(self) -> None:
        """Take the newest release and update now. If one cannot be opened, raise."""
        self._follow()
        try:
            self._take_release(self._live())
        finally:  # a version that will not open must not hold back the stock of the one in use
            self._take_update(self._last_update())

    def _live(self) -> str:
        return self._stored.name if self._pinned else self._store.live()

    def _last_update(self) -> int:
        with self._lock:
            return self._store.updates.head().number

    def _take_release(self, live: str) -> None:
        with self._lock:
            if live != self._stored.name:
                stored = open_version(self._store, live)
                self._current, self._stored = with_last_update(stored, self._store.updates), stored
                log.info("Serving version %s", live)

    def _take_update(self, number: int) -> None:
        with self._lock:
            if number != self._current.update.number:
                self._current = with_last_update(self._stored, self._store.updates)

    def close(self) -> None:
        """Stop following releases. Dropping the last reference does the same."""
        self._stop.set()
        if follower := self._followers.get(os.getpid()):
            follower.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        """Start this process's follower, once. A fork copies neither threads nor free locks."""
        if os.getpid() in self._followers or self._stop.is_set():
            return
        if self._followers and not self._store.objects.root:
            if self._pinned:
                return
            self._store.live()  # raises after a fork: better than to serve one version for ever
        stop = threading.Event()
        arguments = (weakref.ref(self), stop, self._poll_seconds)
        follower = threading.Thread(target=_poll, args=arguments, name="twotower", daemon=True)
        if self._followers.setdefault(os.getpid(), follower) is follower:
            self._lock, self._stop = threading.Lock(), stop
            weakref.finalize(self, _end, stop, follower, os.getpid())
            follower.start()


def _poll(reference: "weakref.ref[Retriever]", stop: threading.Event, seconds: float) -> None:
    releases, updates = _Attempts(seconds), _Attempts(seconds)
    while not stop.wait(seconds) and (retriever := reference()):
        # The update first, since opening a version takes seconds.
        updates.make(retriever, Retriever._last_update, Retriever._take_update)
        releases.make(retriever, Retriever._live, Retriever._take_release)
        del retriever


@dataclass
class _Attempts:
    """Takes what is newest. After a failure it waits, unless something newer comes."""

    poll_seconds: float
    failed: object = None
    retry_at: float = 0

    def make(
        self,
        retriever: Retriever,
        look: Callable[[Retriever], Newest],
        take: Callable[[Retriever, Newest], None],
    ) -> None:
        newest = None
        try:
            if self._is_due(newest := look(retriever)):
                take(retriever, newest)
        except Exception as error:  # whatever went wrong, what is in use still serves
            if self._is_due(newest):
                log.warning("Still serving version %s: %s", retriever.version, str(error))
                self.failed = newest
                self.retry_at = time.monotonic() + POLLS_BEFORE_RETRY * self.poll_seconds

    def _is_due(self, newest: object) -> bool:
        return newest != self.failed or time.monotonic() >= self.retry_at


def _end(stop: threading.Event, follower: threading.Thread, pid: int) -> None:
    """Also runs at exit, where Python would otherwise kill the follower inside native code."""
    if pid == os.getpid():
        stop.set()
        if follower is not threading.current_thread():
            follower.join(timeout=2)
