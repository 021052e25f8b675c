"""Several workers, batches, and clients that send too much or too slowly."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient

from tests.project import TWOTOWER
from tests.servers import free_ports, running, wait_for
from twotower.serving.http.app import create_app

HEAD = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


@contextmanager
def served(store, folder, workers):
    (port,), log = free_ports(1), folder / "log"
    command = [TWOTOWER, "serve", "--store", store, f"--port={port}", f"--workers={workers}"]
    with running(command, log, cwd=folder) as server:
        wait_for(lambda: log.read_text().count("Serving version") == workers)
        yield server, port


def call(port, method, path, **options):
    """Over a new connection, so that any worker may take it."""
    return httpx.request(
        method, f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=60, **options
    )


def test_workers_need_no_config_and_their_metrics_add_up(first_night, tmp_path):
    expected = first_night.ask(user_id="u1", k=5).item_ids
    with served(first_night.config.store, tmp_path, 2) as (server, port):
        workers = [
            p for p in psutil.Process(server.pid).children() if "spawn_main" in str(p.cmdline())
        ]
        for stopped in workers:  # so that each in turn has to answer
            stopped.suspend()
            for _ in range(3):
                reply = call(port, "POST", "/recommend", json={"user_id": "u1", "k": 5})
                assert reply.json()["item_ids"] == expected
            stopped.resume()
        assert (
            'twotower_request_seconds_count{status="200"} 6.0' in call(port, "GET", "/metrics").text
        )
        server.send_signal(signal.SIGTERM)
        server.wait(30)
        assert not psutil.wait_procs(workers, 10)[1]


def test_stalled_clients_are_dropped_and_hold_up_nothing(first_night, tmp_path):
    def send(content):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        try:
            client.sendall(content)
            return client.recv(12)[9:].decode()
        except ConnectionError:
            return ""

    with served(first_night.config.store, tmp_path, 1) as (server, port), ExitStack() as stack:
        memory = psutil.Process(server.pid).memory_info
        upload, before = HEAD % 8_000_000 + b" " * 7_900_000, memory().rss
        stalled = [*[upload] * 64, b"", b"POST /recomm", b"GET /" + b"x" * 1_000_000]
        with ThreadPoolExecutor(len(stalled)) as pool:
            ends, peak = [pool.submit(send, content) for content in stalled], before
            while not all(end.done() for end in ends):
                assert call(port, "POST", "/recommend", json={"k": 1}).is_success
                peak = max(peak, memory().rss)
                time.sleep(0.2)
        assert {end.result() for end in ends} - {""} == {"408", "503"}
        assert peak - before < 250e6

        stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(upload)
        server.send_signal(signal.SIGTERM)
        server.wait(9)  # sooner than the upload is dropped


@pytest.fixture(scope="module")
def client(first_night):
    with TestClient(create_app(first_night.config.store)) as client:
        yield client


@pytest.mark.parametrize(
    "body",
    [
        {f"{n:x}": 0 for n in range(700_000)},
        {"where": {"in_stock": [[]] * 1_000_000}},
        {"exclude_seen": [0] * 2_000_000},
    ],
    ids=["keys", "lists", "values"],
)
def test_a_body_of_too_many_parts_is_refused_before_it_is_parsed(client, body):
    reply = client.post("/recommend", content=json.dumps(body, separators=",:"))
    assert (reply.status_code, reply.json()["detail"][:12]) == (422, "body: it has")


def test_punctuation_inside_ids_does_not_count(client):
    body = {"history": ['a:"[{,\\'] * 50_000, "k": 1}
    assert client.post("/recommend", json=body).json()["unknown_items"] == body["history"][:1]


def test_a_batch_gives_what_its_requests_give(client):
    requests = [{"user_id": "u1", "k": 3}, {"similar_to": "00001", "k": 2}, {"items": ["00003"]}]
    results = client.post("/recommend/batch", json={"requests": requests}).json()["results"]
    alone = [client.post("/recommend", json=request).json() for request in requests]
    assert [each["item_ids"] for each in results] == [each["item_ids"] for each in alone]
    for bad, start in (
        ([{}, {"k": "ten"}], "requests.1.k"),
        ([{}, {"times": ["2024-01-01"]}], "requests.1.times"),
        ([{}] * 1001, "requests"),
        ([{"k": 100_000}] * 6, "requests"),
    ):
        reply = client.post("/recommend/batch", json={"requests": bad})
        assert (reply.status_code, reply.json()["detail"].partition(":")[0]) == (422, start)


def test_the_servers_scorer_stands_in_for_the_ranker_only(first_night):
    def constant(candidates):
        return [-7] * len(candidates.item_ids)

    with TestClient(create_app(first_night.config.store, constant)) as client:
        bodies = [{"user_id": "u1"}, {"user_id": "u1", "rank": False}, {"similar_to": "00001"}]
        scores = [client.post("/recommend", json=body).json()["scores"][0] for body in bodies]
    assert [score == -7 for score in scores] == [True, False, False]
