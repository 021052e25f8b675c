"""The reader of a store: it answers from the live version, and follows releases by itself."""

import os
import threading
import weakref
from collections.abc import Collection, Sequence
from typing import Any, Self

import faiss

from twotower.serving.audience import Audience, find_audience
from twotower.serving.follower import Follower, Served
from twotower.serving.request import EventType, Request, Result, request_of
from twotower.serving.validation import checked_ids
from twotower.serving.version import Version
from twotower.version.store import Store


def _one_thread() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang."""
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
        self._follower = Follower(Store(store), version)
        self._poll_seconds = poll_seconds
        self._stop = threading.Event()
        self._threads: dict[int, threading.Thread] = {}
        self._follow()

    @property
    def served(self) -> Served:
        """The live version and any canary. Hold on to it to ask several things of one state."""
        self._follow()
        return self._follower.served

    @property
    def current(self) -> Version:
        """The live version, or the pinned one, with the last update."""
        return self.served.live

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
        """Answer many requests from one release and update, faster than one by one."""
        return self.served.recommend_batch(requests)

    def refresh(self) -> None:
        """Take the newest release and update now. If one cannot be opened, raise."""
        self._follow()
        self._follower.refresh()

    def close(self) -> None:
        """Stop following releases. Dropping the last reference does the same."""
        self._stop.set()
        if thread := self._threads.get(os.getpid()):
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        """Start this process's thread, once. A fork copies neither threads nor free locks."""
        if os.getpid() in self._threads or self._stop.is_set():
            return
        follower, stop = self._follower, threading.Event()
        if self._threads and not follower.store.objects.root:
            if follower.pinned:
                return
            follower.store.live()  # raises after a fork: better than to serve one version for ever
        arguments = (follower, stop, self._poll_seconds)
        thread = threading.Thread(target=_poll, args=arguments, name="twotower", daemon=True)
        if self._threads.setdefault(os.getpid(), thread) is thread:
            follower.lock, self._stop = threading.Lock(), stop
            weakref.finalize(self, _end, stop, thread, os.getpid())
            thread.start()


def _poll(follower: Follower, stop: threading.Event, seconds: float) -> None:
    while not stop.wait(seconds):
        follower.poll(seconds)


def _end(stop: threading.Event, thread: threading.Thread, pid: int) -> None:
    """Also runs at exit, where Python would otherwise kill the thread inside native code."""
    if pid == os.getpid():
        stop.set()
        if thread is not threading.current_thread():
            thread.join(timeout=2)
