"""`twotower serve`, in a process of its own."""

import gc
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, TWOTOWER, Project, day, events_before, make_events, make_items
from tests.servers import free_ports, running, wait_for
from tests.versions import release
from twotower import Retriever
from twotower.serving.http import app
from twotower.serving.http.app import create_app
from twotower.serving.http.limits import MAX_BYTES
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


def metrics_of(client):
    return dict(line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines())


def test_the_newest_event_has_an_age_of_its_own(client, first_night):
    newest = events_before(day(DAYS - 5)).timestamp.max()
    age = pytest.approx(time.time() - newest.timestamp(), abs=20)
    health, [status] = client.get("/health").json(), first_night.cli("status")["versions"]
    for found in (health, status):
        assert (found["newest_event"], found["event_age_seconds"]) == (f"{newest:%FT%TZ}", age)
    metrics = metrics_of(client)
    older_by = float(metrics["twotower_event_age_seconds"]) - float(metrics["twotower_age_seconds"])
    assert older_by == pytest.approx(86400 - newest.timestamp() % 86400, abs=1)


def test_health_describes_the_update_that_this_reader_serves(project, monkeypatch):
    computed, readers = [], []

    def counting(manifest, update, changes, freshness=app.freshness):
        computed.append(update.number)
        return freshness(manifest, update, changes)

    def reader(*arguments, **options):
        readers.append(Retriever(*arguments, **options))
        return readers[-1]

    monkeypatch.setattr(app, "freshness", counting)
    monkeypatch.setattr(app, "Retriever", reader)
    stock = project.folder / "stock.csv"
    stock.write_text("item_id,in_stock\n" + "".join(f"{n:05d},false\n" for n in range(1, 40, 2)))
    with TestClient(create_app(project.config.store, poll_seconds=3600)) as client:
        before, old = client.get("/health").json(), weakref.ref(readers[0].current)
        assert project.cli("update", stock)["update"] == 1
        lagging = client.get("/health").json()
        for key in ("update", "changed_items", "reembed_due", "newest_event", "stock_as_of"):
            assert lagging[key] == before[key]
        assert (before["update"], before["changed_items"], before["reembed_due"]) == (0, 0, None)

        readers[0].refresh()
        shutil.rmtree(project.folder / "store")
        health, metrics = client.get("/health").json(), metrics_of(client)
        gc.collect()
        assert computed == [0, 1] and old() is None
    assert (health["update"], health["changed_items"], health["as_of"]) == (1, 20, before["as_of"])
    assert health["reembed_due"] == "20 of its 240 items have changed"
    assert health["newest_event"] == f"{make_events().timestamp.max():%FT%TZ}"
    for name, value in {"update": 1, "changed_items": 20, "reembed_due": 1}.items():
        assert float(metrics[f"twotower_{name}"]) == value
    for name in ("age_seconds", "event_age_seconds", "stock_age_seconds"):
        assert float(metrics[f"twotower_{name}"]) == pytest.approx(health[name], abs=20)


def test_http_and_the_command_take_a_user_with_a_session_and_explore(project):
    new = project.folder / "new.csv"
    new.write_text("item_id,title,taste,price\nfresh,kitchen thing,kitchen,3\n")
    project.cli("update", new, "--as-of", day(DAYS - 5))
    with TestClient(create_app(project.config.store)) as client:

        def ask(k, history=(), explore=0):
            body = {"user_id": "u1", "k": k, "history": list(history), "explore": explore}
            items = client.post("/recommend", json=body).raise_for_status().json()["item_ids"]
            words = (
                "--user=u1",
                f"-k{k}",
                f"--history={','.join(history)}",
                f"--explore={explore}",
            )
            assert project.cli("recommend", *words)["item_ids"] == items
            return items

        # Seen items are left out, so the full list shows which events were counted.
        stored = set(events_before(day(DAYS - 5)).query("user_id == 'u1'").item_id)
        everything = {"fresh", *make_items().item_id}
        assert stored and everything - set(ask(999, ["00002"])) == {*stored, "00002"}
        plain, explored = ask(5), ask(5, explore=1)
        assert "fresh" not in plain and explored == [*plain[:4], "fresh"]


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
