"""The reports, as Airflow's API server gives them out, and the closing line that links to them."""

import re
import runpy
from argparse import Namespace
from pathlib import Path

import pytest

from tests.project import Project
from tests.report.shop import Page, Shop
from tests.servers import KEY, SECRET
from twotower.release.decision import ON_HOLD
from twotower.steps.promote import Outcome


@pytest.fixture
def browser():
    """Fetches a URL with the cookie that Airflow's login gives to a user of some role."""
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    from twotower.dags.plugin import ReportsPlugin

    server, (plugin,) = FastAPI(), ReportsPlugin.fastapi_apps
    server.mount(plugin["url_prefix"], plugin["app"])
    manager = init_auth_manager()

    def get(url, role="viewer", logged_in=True):
        token = manager.generate_jwt(SimpleAuthManagerUser(username="someone", role=role))
        return TestClient(server, cookies={"_token": token} if logged_in else {}).get(url)

    return get


def test_a_runs_link_opens_for_those_who_may_read_its_logs(location, tmp_path, run_dag, browser):
    project = Project.create(tmp_path, store=location)
    shop = Shop(project.store, tmp_path)
    first, second = shop.release(1), shop.release(2)
    # Airflow may keep a DAG's earlier form, and so its store, for half a minute. Hence the names.
    name = "bucket" if "://" in location else "folder"
    note = run_dag(project, name=name, as_of="2999-01-01").note  # the quickest run: its plan fails
    (url,) = re.findall(r"\[Report\]\((.*)\)", note)
    assert f"Live: {second}." in note and KEY not in note and SECRET not in note

    index = browser(url)
    assert "sandbox" in index.headers["Content-Security-Policy"]
    folder = url.rpartition("/")[0]
    assert {
        name: Page(browser(f"{folder}/{name}").text).heading for name in Page(index.text).links
    } == {
        f"{first}.html": "Replaced",
        f"{second}.html": "Live",
    }
    assert browser(url, logged_in=False).status_code == 401
    assert browser(url, role=None).status_code == 403

    project.store.delete(first)
    project.store.objects.put("reports/notes.html", b"someone else's file")
    assert "pruned" in browser(f"{folder}/{first}.html").text
    for other in (f"{folder}/notes.html", f"{folder}/overview.json", "/twotower/other/index.html"):
        assert browser(other).status_code == 404


def test_the_line_of_a_night_that_is_held_back_or_may_have_gone_live(tmp_path):
    from twotower.dags.summary import Ending, closing_line

    shop = Shop(Project.create(tmp_path).store, tmp_path)
    live, version = shop.release(1), shop.build(2, recall=0.21)
    held = Ending(Outcome(version, "kept", ON_HOLD), [], shop.store.verdict(version), live)
    assert closing_line(held) == (
        f"Nothing was released: {ON_HOLD}. Built {version}, which passed the gate, level with the "
        f"best baseline and worse than the version that was live. Live: {live}. "
        f"Next: `twotower promote {version}`."
    )
    assert "Nothing was released" not in closing_line(Ending(None, ["promote"], None, live))

    version = shop.build(3, lost_ranker=True)
    promoted = Ending(
        Outcome(version, "promoted", release=2), [], shop.store.verdict(version), live
    )
    assert "but it lacks the ranker of the version that was live. Live:" in closing_line(promoted)


def test_the_local_airflow_starts_no_run_unless_asked(tmp_path, monkeypatch):
    from airflow.configuration import conf

    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "airflow_local.py"))
    args = Namespace(port=1, home=tmp_path, config=tmp_path, schedule=False)
    for name, value in script["environment"](args).items():
        monkeypatch.setenv(name, value)
    assert conf.getboolean("scheduler", "use_job_schedule") is False
