import multiprocessing

import pytest


@pytest.fixture(scope="session")
def processes():
    """Starts children that have imported torch and Spark's Python side already."""
    context = multiprocessing.get_context("forkserver")
    heavy = ("steps.train", "steps.index", "release.gate", "report", "pipeline")
    context.set_forkserver_preload([f"twotower.{name}" for name in heavy])
    return context
