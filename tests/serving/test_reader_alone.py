"""A reader with only the packages of requirements/serve.txt, and one that polls."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.versions import copy_version, release
from twotower import Retriever
from twotower.serving.follower import Follower
from twotower.version.store import Store

ROOT = Path(__file__).parents[2]
BUILDERS = ["torch", "pyspark", "onnx", "pandas", "duckdb", "jinja2", "tqdm"]
ASK = """
import json, sys
from importlib.abc import MetaPathFinder

class Missing(MetaPathFinder):
    def find_spec(self, name, *_):
        if name in sys.argv[4:]:
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing())
import twotower.cli, twotower.serving.http.app, twotower.serving.http.server
twotower.cli.parser()
retriever = twotower.Retriever(sys.argv[1], sys.argv[2])
print(json.dumps(retriever.recommend(**json.loads(sys.argv[3])).item_ids))
"""


def answer(store, version, request, ranker=False):
    """LightGBM brings SciPy."""
    missing = [*BUILDERS, *([] if ranker else ["scipy", "lightgbm"])]
    command = [sys.executable, "-c", ASK, store, version, json.dumps(request), *missing]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_it_serves_a_version_and_an_update_without_the_builders_packages(project):
    (file := project.folder / "c.csv").write_text("item_id,title,in_stock\nnew,garden thing,true\n")
    project.cli("update", file)
    request = {"user_id": "u8", "where": {"in_stock": True}, "max_per": {"taste": 99}}
    found = answer(project.config.store, project.live, request)
    assert "new" in found and found == project.ask(**request).item_ids


def test_it_serves_format_1_too(tmp_path):
    with tarfile.open(ROOT / "tests/formats/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    store, request = Store(tmp_path / "store"), {"user_id": "u2", "k": 5}
    found = answer(store.location, store.live(), request, ranker=True)
    assert found == Retriever(store.location).recommend(**request).item_ids


def test_the_runtimes_telemetry_is_off_before_it_loads():
    code = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "on"))
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.meta_path.insert(0, Watch())
from twotower import Retriever
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == "1\n"


@pytest.mark.parametrize("has_update", [False, True])
def test_a_poll_with_nothing_new_is_one_request(project, has_update, monkeypatch):
    if has_update:
        project.cli("update")
    store, calls = project.store, []
    follower = Follower(store, None)
    follower.poll(1)
    for name in ("get", "listing", "folders"):

        def counted(*arguments, method=getattr(store.objects, name), **options):  # noqa: B008
            calls.append(method.__name__)
            return method(*arguments, **options)

        monkeypatch.setattr(store.objects, name, counted)
    follower.poll(1)
    assert calls == ["listing"]
    release(project.store, copy_version(project.store, project.store, "next").version)
    project.cli("update")
    follower.poll(1)
    assert (follower.served.live.name, follower.served.live.update.number > 0) == ("next", True)
