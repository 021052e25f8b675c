import multiprocessing

import pytest


@pytest.fixture(scope="session")
def processes():
    """Starts children that have imported torch and Spark's Python side already."""
    context = multiprocessing.get_context("forkserver")
    steps = ("train", "index", "validate.gate")
    context.set_forkserver_preload([f"twotower.steps.{name}" for name in steps])
    return context
