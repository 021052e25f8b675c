"""The tasks after the wait. Between them pass only a version's name and a release's number."""

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from twotower.config import Config
from twotower.dags.operators import SparkTask, Task
from twotower.dags.waiting import as_of
from twotower.errors import TwoTowerError
from twotower.pipeline import building_steps, is_sealed, run_step
from twotower.run import Run
from twotower.steps.plan import plan_night, plan_reembed
from twotower.steps.promote import OvertakenError, promote
from twotower.steps.prune import prune
from twotower.steps.validate import validate
from twotower.store.log import Entry
from twotower.store.store import Store
from twotower.times import iso


class PlanNight(Task):
    def work(self, config: Config, context: Context) -> str:
        return plan_night(config, as_of(context), context["params"]["fresh"]).version


class PlanReembed(Task):
    def work(self, config: Config, context: Context) -> str:
        return plan_reembed(config).version


class Build(SparkTask):
    """Sees to it that the step of its name is sealed, if the plan needs that step.

    The DAG follows today's config, and the plan its frozen settings. So a step that the plan needs
    may have no task, and then the next task runs it first.
    """

    def work(self, config: Config, context: Context) -> None:
        run = _planned(config, context)
        version, steps = run.plan.version, [*building_steps(run.settings, run.plan.kind), "publish"]
        needed = steps[: steps.index(self.task_id) + 1] if self.task_id in steps else []
        missing = [step for step in needed if not is_sealed(run, step)]
        self.log.info("To do for %s: %s.", version, ", ".join(missing) or "nothing")
        for step in missing:
            if step == "publish":
                run_step(run, step)
            else:
                self.submit(step, run, context)
            if not is_sealed(run, step):
                raise TwoTowerError(f"The {step} job ended without sealing its output.")


class Validate(Task):
    def work(self, config: Config, context: Context) -> None:
        run = _planned(config, context)
        try:
            for check in validate(run).checks:
                self.log.info("%s: %s", check.name, check.message)
        finally:
            if run.store.verdict(run.plan.version):
                self.log.info("The report: %s", run.store.report_path(run.plan.version))


class Promote(SparkTask):
    """Returns the number of the release that this run made. Needs Spark only when overtaken."""

    def work(self, config: Config, context: Context) -> int | None:
        if not context["params"]["promote"]:
            raise AirflowSkipException("The Param `promote` is off.")
        run, dag_run = _planned(config, context), context["dag_run"]
        # Clearing a run starts it anew, so this names one pass through the DAG, with its retries.
        started = iso(dag_run.start_date) if dag_run.start_date else "by hand"
        reason = f"Airflow {self.dag_id} {dag_run.run_id} (started {started})"
        if not _release_for(run, reason):
            try:
                outcome = promote(run, reason)
                self.log.info("%s is %s. %s", outcome.version, outcome.outcome, outcome.reason)
            except OvertakenError:
                self.submit("catch_up", run, context, reason)
        entry = _release_for(run, reason)
        return entry.number if entry else None


class Announce(Task):
    """Airflow sends the Asset event when this task succeeds."""

    def work(self, config: Config, context: Context) -> None:
        entry = _released(config, context)
        extra: dict[str, Any] = {"version": entry.live, "was": entry.was, "release": entry.number}
        context["outlet_events"][self.outlets[0]].extra = extra


class Export(SparkTask):
    def work(self, config: Config, context: Context) -> None:
        plan = Store(config.store).plan(_released(config, context).live or "")
        self.submit("export", Run(config, plan), context)


class Prune(Task):
    def work(self, config: Config, context: Context) -> None:
        for kind, names in prune(config, after=context["ti"].xcom_pull(task_ids="plan")).items():
            self.log.info("Deleted %s: %s.", kind, ", ".join(names) or "none")


def _planned(config: Config, context: Context) -> Run:
    return Run(config, Store(config.store).plan(context["ti"].xcom_pull(task_ids="plan") or ""))


def _released(config: Config, context: Context) -> Entry:
    number = context["ti"].xcom_pull(task_ids="promote")
    if number is None:
        raise AirflowSkipException("No version went live by this run.")
    return Store(config.store).log.entry(number)


def _release_for(run: Run, reason: str) -> Entry | None:
    """Ask the log, for an earlier try may have died just after writing to it."""
    for number in range(run.store.log.head().number, 0, -1):
        entry = run.store.log.entry(number)
        if entry.reason.startswith(reason):
            return entry
        if entry.at and entry.at < run.plan.planned_at:
            break
    return None
