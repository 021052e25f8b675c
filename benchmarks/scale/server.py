"""A reader's start on a small version, and HTTP's requests a second with one and two workers."""

import http.client
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scale.generate import AS_OF, generate
from benchmarks.scale.pipeline import TWOTOWER
from benchmarks.scale.reader import K
from twotower import Retriever

SMALL, STARTS = 5000, 5
FIRST_ANSWER = "from twotower import Retriever; Retriever('store').recommend(user_id='u1')"
CONNECTIONS, REQUESTS = 16, 300  # each connection waits for one answer before it asks again


def server(project: Path, _: int) -> dict:
    generate(small := project / "small", SMALL, 2 * SMALL)
    subprocess.run([TWOTOWER, "run", "--as-of", AS_OF], cwd=small, stdout=sys.stderr, check=True)
    with Retriever(project / "store") as retriever:
        users = retriever.current.users.ids.names(np.arange(CONNECTIONS * REQUESTS))
    return {
        "start_cpu_seconds": float(np.median([_start(small) for _ in range(STARTS)])),
        "per_second": [_per_second(project, workers, users) for workers in (1, 2)],
    }


def _start(project: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", FIRST_ANSWER], cwd=project, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextmanager
def serving(store: str | Path, workers: int = 1) -> Iterator[int]:
    """Yields the port, once every worker has opened the version."""
    command = [TWOTOWER, "serve", "--port=0", f"--store={store}", f"--workers={workers}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        lines = [process.stderr.readline() for _ in range(1 + workers)]
        try:
            yield int(lines[0].split(";")[0].rpartition(":")[2])
        finally:
            process.terminate()


def post(connection: http.client.HTTPConnection, body: dict) -> bytes:
    connection.request("POST", "/recommend", json.dumps(body).encode())
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply.read()


def _per_second(project: Path, workers: int, users: list[str]) -> float:
    def load(port: int, first: int) -> None:
        time.sleep(first / 1000)  # connections that open at once would all go to one worker
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for user in users[first::CONNECTIONS]:
            post(connection, {"user_id": user, "k": K})

    with serving(project / "store", workers) as port, ThreadPoolExecutor(CONNECTIONS) as pool:
        for _ in range(2):  # the first pass reads the files
            started = time.perf_counter()
            list(pool.map(partial(load, port), range(CONNECTIONS)))
        return len(users) / (time.perf_counter() - started)
