"""Other releases come between a version's gate and its promotion."""

import pytest

from tests.project import make_items
from tests.versions import copy_version, make_live
from twotower import pipeline
from twotower.errors import RefusedError, TwoTowerError
from twotower.release.decision import Mode
from twotower.run import Run
from twotower.steps.promote import promote
from twotower.steps.validate import validate
from twotower.times import now
from twotower.version.plan import Night


def later_night(project, name):
    """The live version again, as if a corrected log had been trained on just now."""
    night = Night(project.store.plan(project.live).as_of, now())
    return copy_version(project.store, project.store, name, night=night)


def test_a_candidate_is_judged_again_against_the_version_that_came_between(project, monkeypatch):
    first = project.live
    between, candidate = later_night(project, "between"), later_night(project, "candidate")
    run = Run(project.config, candidate)
    assert validate(run).against == first
    make_live(project.store, between)
    monkeypatch.setattr(
        "twotower.release.checks.vectors.MIN_SPREAD", 2
    )  # so that this time it fails
    with pytest.raises(RefusedError):
        promote(run, "a test", Mode.AUTOMATIC)
    assert project.store.verdict("candidate").against == project.live == "between"


def test_new_towers_that_are_overtaken_twice_fail_loudly(project):
    night, reembeds = later_night(project, "night"), []

    def withdraw():
        project.write("items.parquet", make_items()[len(reembeds) + 1 :])
        reembeds.append(project.cli("reembed")["version"])

    def run_too_slowly(run, job):
        pipeline.run_job(run, job)
        if job == "index":
            withdraw()

    withdraw()
    with pytest.raises(TwoTowerError, match="overtaken again"):
        pipeline.Pipeline(run_too_slowly).release(
            Run(project.config, night), "a test", Mode.AUTOMATIC
        )
    assert project.live == reembeds[1]
    assert not {"00000", "00001"} & set(project.ask(history=[], k=999).item_ids)
