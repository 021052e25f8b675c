import os

import pytest
from hypothesis import settings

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
