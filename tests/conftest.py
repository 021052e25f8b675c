import os
import shutil

import pytest
from hypothesis import settings

from tests.project import DAYS, Project, day
from twotower.config.operations import Spark
from twotower.steps.spark import session

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TWOTOWER_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TWOTOWER_CONFIG", None)


@pytest.fixture(scope="session")
def spark():
    """One session for every test in this process."""
    return session(Spark(master="local[2]", conf={"spark.driver.memory": "2g"}))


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
