"""Other releases come between a version's gate and its promotion."""

import pytest

from tests.project import make_items
from tests.versions import copy_version, make_live
from twotower import pipeline
from twotower.errors import RefusedError
from twotower.run import Run
from twotower.steps.promote import OvertakenError, promote
from twotower.steps.validate import validate
from twotower.times import now


def later_night(project, name, **changes):
    """The live version again, as if a corrected export had been trained on just now."""
    return copy_version(project.store, project.store, name, night_at=now(), **changes)


def test_a_candidate_is_judged_again_against_the_version_that_came_between(project, monkeypatch):
    first = project.live
    between, candidate = later_night(project, "between"), later_night(project, "candidate")
    run = Run(project.config, candidate)
    assert validate(run).against == first
    make_live(project.store, between)
    monkeypatch.setattr(
        "twotower.steps.validate.vectors.MIN_SPREAD", 2
    )  # so that this time it fails
    with pytest.raises(RefusedError):
        promote(run, "a test")
    assert project.store.verdict("candidate").against == project.live == "between"


def test_new_towers_that_are_overtaken_twice_fail_loudly(project, monkeypatch):
    night, reembeds = later_night(project, "night"), []

    def withdraw():
        project.write("items.parquet", make_items()[len(reembeds) + 1 :])
        reembeds.append(project.cli("reembed")["version"])

    def build_too_slowly(run, watch, build=pipeline.build):
        build(run, watch)
        if run.plan.catches_up:
            withdraw()

    withdraw()
    monkeypatch.setattr(pipeline, "build", build_too_slowly)
    with pytest.raises(OvertakenError, match="overtaken again"):
        pipeline.release(Run(project.config, night), "a test")
    assert project.live == reembeds[1]
    assert not {"00000", "00001"} & set(project.ask(history=[], k=999).item_ids)
