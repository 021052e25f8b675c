"""The train step."""

from twotower.model import training
from twotower.model.job import Job, default_dim
from twotower.model.towers import describe
from twotower.steps.count import sampling
from twotower.steps.encode import catalog_parts
from twotower.steps.run import VERSION, Run
from twotower.store.folder import Folder
from twotower.store.records import Facts


def train(run: Run, out: Folder) -> Facts:
    with (out / VERSION / "towers").writing() as folder:
        return training.train(_job(run), folder)


def _job(run: Run) -> Job:
    version = run.parent_files()
    parent = version / "towers" if version else None
    shape, replay, replay_seed = sampling(run)
    dim = run.settings.model.dim or default_dim(run.facts("prepare")["rows"])
    return Job(
        catalog=catalog_parts(run).fetch(),
        sequences=run.part("sequences").fetch(),
        counts=run.part("counts").fetch(),
        parent=parent,
        settings=run.settings.train,
        dim=describe(parent)["dim"] if parent else dim,
        shape=shape,
        replay=replay,
        replay_seed=replay_seed,
        exclude_seen=run.settings.serve.exclude_seen,
        as_of=int(run.plan.as_of.timestamp() * 1e6),
    )
