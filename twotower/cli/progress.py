"""A line for each step, and on a terminal a bar for the Spark tasks under way."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

log = logging.getLogger("twotower")
BAR = "  {desc:<9}{bar:30} {n}/{total} tasks, {elapsed}"


@contextmanager
def show_progress(step: str) -> Iterator[None]:
    started, done = time.monotonic(), threading.Event()
    drawer = threading.Thread(target=_draw, args=(step, done), daemon=True)
    drawer.start()
    try:
        yield
    finally:
        done.set()
        drawer.join()
    log.info("  %-9s%6.1f s", step, time.monotonic() - started)


def _draw(step: str, done: threading.Event) -> None:
    if step == "train" or not sys.stderr.isatty():  # training draws its own bar
        return
    with tqdm(desc=step, total=1, bar_format=BAR, leave=False) as bar:
        while not done.wait(0.5):
            with suppress(
                Exception
            ):  # Spark may be starting or dying; the step reports that, not the bar
                bar.n, bar.total = _tasks() or (bar.n, bar.total)
            bar.refresh()


def _tasks() -> tuple[int, int] | None:
    tracker = sys.modules["pyspark"].SparkContext._active_spark_context.statusTracker()
    stages = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
    total = sum(stage.numTasks for stage in stages)
    return (sum(stage.numCompletedTasks for stage in stages), total) if total else None
