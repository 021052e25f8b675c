"""The steps and their order, once, for the CLI and the DAGs alike. Importing this is light."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module

from twotower.config import Settings
from twotower.errors import InputError, RefusedError, TwoTowerError
from twotower.run import Run
from twotower.spark import short_failures
from twotower.steps.plan import plan_reembed
from twotower.steps.promote import Outcome, OvertakenError, promote
from twotower.steps.prune import prune
from twotower.steps.publish import publish
from twotower.steps.validate import validate
from twotower.store.records import Seal

log = logging.getLogger("twotower")
# Wraps each step that has work to do, given the step's name: the CLI's progress display.
Watcher = Callable[[str], AbstractContextManager[object]]


@dataclass(frozen=True)
class Step:
    """A building step: `steps/NAME.py` has a function NAME(run, out) that returns its facts."""

    name: str
    in_reembed: bool = True
    wanted: Callable[[Settings], object] = lambda settings: True


BUILD = (
    Step("prepare"),
    Step("encode", wanted=lambda c: c.model.text_encoder or c.model.image_encoder),
    Step("count", in_reembed=False),
    Step("train", in_reembed=False),
    Step("embed"),
    Step("index"),
    Step("rank", in_reembed=False, wanted=lambda c: c.rank),
)


def building_steps(settings: Settings, kind: str) -> list[str]:
    """The steps between plan and publish. Then come validate, promote and prune."""
    return [s.name for s in BUILD if (kind == "nightly" or s.in_reembed) and s.wanted(settings)]


def is_sealed(run: Run, step: str) -> bool:
    return step in run.store.runs.seals(run.plan.version) or run.store.has(run.plan.version)


def run_step(run: Run, step: str, watch: Watcher = nullcontext) -> None:
    """Run a building step or publish, unless it is sealed. It writes privately and seals last."""
    if is_sealed(run, step):
        return
    run.store.runs.touch(run.plan.version)
    try:
        with watch(step):
            if step == "publish":
                publish(run, _frozen_steps(run))
            else:
                _attempt(run, step)
    except Exception as error:
        # A twin of this run may have finished first, and cleaned up the files that we were using.
        if is_sealed(run, step):
            return
        if isinstance(error, InputError):  # no retry will come, so prune may have its files
            run.store.runs.end(run.plan.version)
        raise


def _attempt(run: Run, step: str) -> None:
    started = time.monotonic()
    out = (run.folder / f"{step}-{uuid.uuid4().hex[:8]}").make()
    try:
        with short_failures(step):
            facts = getattr(import_module(f"twotower.steps.{step}"), step)(run, out)
        out.sync()
        seal = Seal(folder=out.url, seconds=round(time.monotonic() - started, 2), facts=facts)
    except BaseException:
        out.delete()
        raise
    if not run.store.runs.seal(run.plan.version, step, seal):
        out.delete()


def _frozen_steps(run: Run) -> list[str]:
    return building_steps(run.settings, run.plan.kind)


def build(run: Run, watch: Watcher = nullcontext) -> None:
    for step in [*_frozen_steps(run), "publish"]:
        run_step(run, step, watch)


def release(
    run: Run, reason: str, by_hand: bool = False, force: bool = False, watch: Watcher = nullcontext
) -> Outcome:
    """Promote. If another release overtook this one, re-embed once and promote that instead."""
    try:
        return promote(run, reason, by_hand, force)
    except OvertakenError as overtaken:
        log.warning("Another release came first. Joining the newest towers and catalogue.")
        second = Run(run.config, plan_reembed(run.config, overtaken.towers))
    build(second, watch)
    run.store.runs.end(second.plan.version)
    return promote(second, f"{reason}, after {run.plan.version} was overtaken", by_hand, force)


def deploy(run: Run, go_live: bool, reason: str, watch: Watcher = nullcontext) -> Outcome:
    """Everything after the plan, in this process."""
    build(run, watch)
    try:
        with watch("validate"):
            validate(run)
        if go_live:
            outcome = release(run, reason, watch=watch)
        elif run.store.log.live() == run.plan.version:
            outcome = Outcome(run.plan.version, "promoted", "it is live already")
        else:
            outcome = Outcome(run.plan.version, "kept", "it was built with --no-promote")
    except RefusedError as refusal:
        outcome = Outcome(refusal.version, "refused", str(refusal))
    try:
        if run.config.export and run.plan.kind == "nightly" and outcome.outcome == "promoted":
            _export(Run(run.config, run.store.plan(outcome.version)), watch)
    finally:
        try:
            prune(run.config, after=run.plan.version)
        except (TwoTowerError, OSError) as error:
            log.warning("Pruning failed, and is left for the next run. %s", error)
    return outcome


def _export(run: Run, watch: Watcher) -> None:
    from twotower.steps.export import export

    try:
        with watch("export"):
            export(run)
    except TwoTowerError:
        log.warning("%s is live. Only its export failed.", run.plan.version)
        raise
