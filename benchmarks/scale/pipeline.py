"""A whole night and a whole re-embed, through the command line, from start-up to live."""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.scale.generate import AS_OF, generate, make_items
from twotower.store.records import Manifest
from twotower.store.store import Store

NEW_ITEMS = "items/new.parquet"


def night(project: Path, items: int) -> dict:
    """From nothing, with as many events as items."""
    generate(project, items, items)
    for name in ("store", "work"):
        shutil.rmtree(project / name, ignore_errors=True)
    (project / NEW_ITEMS).unlink(missing_ok=True)
    return _deploy(project, "run", "--as-of", AS_OF)


def reembed(project: Path, items: int) -> dict:
    pq.write_table(make_items(np.arange(items, items + 100), items), project / NEW_ITEMS)
    return _deploy(project, "reembed")


def live(project: Path) -> tuple[Path, Manifest]:
    store = Store(project / "store")
    version = store.log.live()
    if version is None:
        sys.exit(f"{project} has no live version. Run the night stage first.")
    return Path(store.path(version)), store.manifest(version)


def _deploy(project: Path, *words: str) -> dict:
    """Memory is the peak of the summed resident sets, so shared pages count in each process."""
    command = [str(Path(sys.executable).with_name("twotower")), *words]
    started, peak, cpu = time.perf_counter(), 0, {}
    process = psutil.Popen(command, cwd=project, stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        with suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds, (_, manifest) = time.perf_counter() - started, live(project)
    return {
        "seconds": seconds,
        "cpu_seconds": sum(cpu.values()),
        "peak_bytes": peak,
        "steps": manifest.seconds,
        "index": manifest.facts["index"],
    }
