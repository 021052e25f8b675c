"""Prune deletes a version while the gate reads it."""

import pytest

from tests.project import Project
from tests.versions import make_live, named, seal
from twotower import pipeline
from twotower.errors import MissingVersionError
from twotower.run import Run
from twotower.steps.prune import prune


@pytest.mark.parametrize("victim", ["live", "candidate", None])
def test_the_gate_judges_again_only_if_prune_took_the_live_version(tmp_path, monkeypatch, victim):
    project = Project.create(tmp_path, more="[prune]\nkeep = 0\ngrace_hours = 0\n")
    store, judged_against = project.store, []
    make_live(store, seal(store, tmp_path, named("old")))
    candidate = seal(store, tmp_path, named("candidate"), day=3)

    def validate(run):
        judged_against.append(project.live)
        if len(judged_against) > 1:
            return "a verdict"
        make_live(store, seal(store, tmp_path, named("new"), day=2))
        if victim:
            prune(project.config, after=candidate.version if victim == "live" else None)
        raise ValueError("a file is gone")

    monkeypatch.setattr(pipeline, "validate", validate)
    run = Run(project.config, candidate)
    if victim == "live":
        assert pipeline.Pipeline().judge(run) == "a verdict"
        assert judged_against == [named("old"), named("new")]
    else:
        with pytest.raises(MissingVersionError if victim else ValueError):
            pipeline.Pipeline().judge(run)
        assert judged_against == [named("old")]
