"""`twotower serve`, in a process of its own."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, TWOTOWER, Project, day, events_before
from tests.servers import free_ports, running, wait_for
from tests.versions import release
from twotower import Retriever
from twotower.serving.http.app import create_app
from twotower.serving.http.body import MAX_BYTES
from twotower.serving.request import MAX_IDS, MAX_K


def test_it_starts_before_a_release_and_fails_no_request_across_swaps(second_night, tmp_path, full):
    project = Project(shutil.copytree(second_night.folder, tmp_path / "project"))
    shutil.rmtree(project.folder / "store" / "log")
    store, (port,) = project.store, free_ports(1)
    names, log = store.names(), tmp_path / "log"
    expected = {
        n: Retriever(store.location, n).recommend(user_id="u1", k=9).item_ids for n in names
    }
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    done = threading.Event()

    def ask():
        return client.post("/recommend", json={"user_id": "u1", "k": 9})

    def load():
        answers = []
        while not done.wait(0.002):
            answers.append(ask().raise_for_status().json())
        return answers

    def serves(name):
        release(store, name)
        wait_for(lambda: client.get("/health").json()["version"] == name)

    with client, running([TWOTOWER, "serve", f"--port={port}"], log, cwd=project.folder) as server:
        wait_for(lambda: "Not ready" in log.read_text())
        sockets = psutil.Process(server.pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert (client.get("/health").status_code, ask().status_code) == (503, 503)
        assert client.get("/health", headers={"Host": "example.org"}).status_code == 400
        serves(names[0])
        swaps = 20 if full else 4
        with ThreadPoolExecutor(4) as pool:
            askers = [pool.submit(load) for _ in range(4)]
            try:
                for swap in range(1, swaps + 1):
                    serves(names[swap % 2])
            finally:
                done.set()
        answers = [answer for asker in askers for answer in asker.result()]
        assert all(answer["item_ids"] == expected[answer["version"]] for answer in answers)
        assert {answer["version"] for answer in answers} == set(names)
        assert client.get("/health").json()["age_seconds"] > 365 * 86400
        metrics = client.get("/metrics").text
        assert f'twotower_request_seconds_count{{status="200"}} {len(answers)}.0' in metrics
        assert "max_per" in client.get("/openapi.json").text and client.get("/docs").is_success
    print(f"\n{swaps} swaps under {len(answers):,} HTTP requests")


@pytest.fixture(scope="module")
def client(first_night):
    with TestClient(create_app(first_night.config.store)) as client:
        yield client


def test_the_age_to_alert_on_is_that_of_the_newest_event(client, first_night):
    newest = events_before(day(DAYS - 5)).timestamp.max()
    age = pytest.approx(time.time() - newest.timestamp(), abs=20)
    health, [status] = client.get("/health").json(), first_night.cli("status")["versions"]
    for found in (health, status):
        assert (found["newest_event"], found["event_age_seconds"]) == (f"{newest:%FT%TZ}", age)
    lines = client.get("/metrics").text.splitlines()
    metrics = dict(line.rsplit(" ", 1) for line in lines)
    older_by = float(metrics["twotower_event_age_seconds"]) - float(metrics["twotower_age_seconds"])
    assert older_by == pytest.approx(86400 - newest.timestamp() % 86400, abs=1)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"k": "ten"}, "k"),
        ({"k": MAX_K + 1}, "k"),
        ({"k": 5000, "diversity": 0.5}, "k"),
        ({"user": "u1"}, "user"),
        ({"history": [1]}, "history.0"),
        ({"history": ["00001"] * (MAX_IDS + 1)}, "history"),
        ({"history": ["00001"], "times": ["noon"]}, "times"),
        ({"where": {"colour": "red"}}, "where"),
        ({"where": {"in_stock": "yes"}}, "where.in_stock"),
        ({"where": {"in_stock": [[True]]}}, "where.in_stock"),
        ({"at": "0001-01-01T00:00+25:00"}, "at"),
        ([], "body"),
    ],
)
def test_a_bad_request_gets_422_with_the_field(client, body, field):
    reply = client.post("/recommend", json=body)
    assert (reply.status_code, reply.json()["detail"].partition(":")[0]) == (422, field)


def test_the_limits_are_what_is_allowed(client):
    body = {"history": ["00001"] * MAX_IDS, "k": MAX_K}
    assert len(client.post("/recommend", json=body).json()["item_ids"]) == 239
    for content in (b" " * (MAX_BYTES + 1), iter([b" " * MAX_BYTES, b"{}"])):
        assert client.post("/recommend", content=content).status_code == 413
