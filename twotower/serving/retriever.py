"""The reader of a store: it answers from the live version, and follows releases by itself."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any, Self

import faiss
import torch

from twotower.serving.request import Request, Result, request_of
from twotower.serving.validation import checked_ids
from twotower.serving.version import Version, open_version
from twotower.version.store import Store

log = logging.getLogger("twotower")
POLLS_BEFORE_RETRY = 30  # after a version failed to open, since each try reads all of it


def _one_thread() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang."""
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)


os.register_at_fork(after_in_child=_one_thread)


class Retriever:
    """Recommendations from a store's live version, or from a pinned one.

    One Retriever serves any number of threads, and on disk survives a fork. A background thread
    looks for a release every `poll_seconds`, opens and verifies it, then swaps one reference: no
    request waits for it or sees two versions. If that fails, the old version stays.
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
        self._current = open_version(
            self._store, self._store.live() if version is None else version
        )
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

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        """Answer many requests from one version, faster than one by one."""
        return self.current.recommend_batch(requests)

    def refresh(self) -> None:
        """Take the newest release now. If it cannot be opened, raise and keep the old version."""
        if self._pinned:
            return
        self._follow()
        with self._lock:
            if (live := self._store.live()) != self._current.name:
                self._current = open_version(self._store, live)
                log.info("Serving version %s", live)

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
        if os.getpid() in self._followers or self._pinned or self._stop.is_set():
            return
        if self._followers and not self._store.objects.root:
            self._store.live()  # raises after a fork: better than to serve one version for ever
        stop = threading.Event()
        arguments = (weakref.ref(self), stop, self._poll_seconds)
        follower = threading.Thread(target=_poll, args=arguments, name="twotower", daemon=True)
        if self._followers.setdefault(os.getpid(), follower) is follower:
            self._lock, self._stop = threading.Lock(), stop
            weakref.finalize(self, _end, stop, follower, os.getpid())
            follower.start()


def _poll(reference: "weakref.ref[Retriever]", stop: threading.Event, seconds: float) -> None:
    failed, retry_at = None, 0.0
    while not stop.wait(seconds) and (retriever := reference()):
        live = None
        try:
            live = retriever._store.live()
            if live != failed or time.monotonic() >= retry_at:
                retriever.refresh()
        except Exception as error:  # whatever went wrong, the old version still serves
            if live != failed or time.monotonic() >= retry_at:
                log.warning("Still serving version %s: %s", retriever.version, str(error))
                failed, retry_at = live, time.monotonic() + POLLS_BEFORE_RETRY * seconds
        del retriever


def _end(stop: threading.Event, follower: threading.Thread, pid: int) -> None:
    """Also runs at exit, where Python would otherwise kill the follower inside native code."""
    if pid == os.getpid():
        stop.set()
        if follower is not threading.current_thread():
            follower.join(timeout=2)
