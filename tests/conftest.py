import os
import shutil

import pytest
from hypothesis import settings

from tests.project import DAYS, HOSTILE, Project, day, make_items
from tests.servers import seaweedfs
from twotower.config.operations import Spark
from twotower.spark import session

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TWOTOWER_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TWOTOWER_CONFIG", None)


@pytest.fixture(scope="session")
def spark():
    """One session for every test in this process."""
    return session(Spark(master="local[2]", conf={"spark.driver.memory": "2g"}), input_bytes=0)


@pytest.fixture(scope="session")
def first_night(spark, tmp_path_factory):
    """The planted project with one live version, built once. Read it; never change it."""
    project = Project.create(tmp_path_factory.mktemp("first_night"))
    reply = project.cli("run", "--as-of", day(DAYS - 5))
    assert reply["outcome"] == "promoted", reply.err
    return project


@pytest.fixture
def project(first_night, tmp_path):
    """A copy of that project to change."""
    return Project(shutil.copytree(first_night.folder, tmp_path / "project"))


@pytest.fixture(scope="session")
def second_night(first_night, tmp_path_factory):
    """A day later, with a ranker and some new items. Read it; never change it."""
    project = Project(shutil.copytree(first_night.folder, tmp_path_factory.mktemp("second") / "p"))
    items = make_items(248)
    project.write("items.parquet", items.assign(title=items.title + HOSTILE))
    project.append("[rank]\ncandidates = 100\n")
    reply = project.cli("run", "--as-of", day(DAYS - 4))
    assert reply["outcome"] == "promoted", reply.err
    return project


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the drills at their documented size")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs an S3 server: put SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)")
    with seaweedfs(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(params=["disk", "s3"])
def location(request, tmp_path):
    """An empty store's location, of each kind."""
    if request.param == "disk":
        return str(tmp_path / "elsewhere")
    return request.getfixturevalue("s3_server").new_location()
