"""The tasks after the wait. Between them pass only a version's name and its outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from twotower.config import Config
from twotower.dags.links import ReportLink, report_url
from twotower.dags.operators import SparkTask, Task
from twotower.dags.summary import OUTCOME
from twotower.dags.waiting import as_of
from twotower.errors import RefusedError
from twotower.pipeline import Pipeline
from twotower.release.decision import Mode
from twotower.report.pages import refresh_pages
from twotower.run import Run
from twotower.steps.plan import plan_night, plan_reembed
from twotower.steps.promote import Outcome
from twotower.steps.prune import prune
from twotower.store.log import Entry
from twotower.times import iso
from twotower.version.store import Store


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
        self.pipeline(context).build(_planned(config, context), through=self.task_id)


class Validate(Task):
    operator_extra_links = (ReportLink(),)

    def work(self, config: Config, context: Context) -> None:
        run = _planned(config, context)
        self.page = run.plan.version
        self.log.info("The report: %s", report_url(self.dag_id, self.page))
        with _noting_refusal(context):
            for check in Pipeline().judge(run).checks:
                self.log.info("%s: %s", check.name, check.message)


class Promote(SparkTask):
    """Returns the number of the release that this run made. It needs Spark only to catch up."""

    def work(self, config: Config, context: Context) -> int | None:
        run, dag_run = _planned(config, context), context["dag_run"]
        mode = Mode.AUTOMATIC if context["params"]["promote"] else Mode.BUILD_ONLY
        # Clearing a run starts it anew, so this names one pass through the DAG, with its retries.
        started = iso(dag_run.start_date) if dag_run.start_date else "by hand"
        reason = f"Airflow {self.dag_id} {dag_run.run_id} (started {started})"
        if earlier_try := _release_for(run, reason):
            outcome = Outcome(earlier_try.live or "", "promoted", release=earlier_try.number)
            refresh_pages(run.store)
        else:
            with _noting_refusal(context):
                outcome = self.pipeline(context).release(run, reason, mode)
        context["ti"].xcom_push(OUTCOME, asdict(outcome))
        self.log.info("%s is %s. %s", outcome.version, outcome.outcome, outcome.reason)
        if mode is Mode.BUILD_ONLY:
            raise AirflowSkipException("The Param `promote` is off.")
        return outcome.release


class Announce(Task):
    """Airflow sends the Asset event when this task succeeds."""

    def work(self, config: Config, context: Context) -> None:
        number = context["ti"].xcom_pull(task_ids="promote")
        if number is None:
            raise AirflowSkipException("No version went live by this run.")
        entry = Store(config.store).log.entry(number)
        extra: dict[str, Any] = {"version": entry.live, "was": entry.was, "release": entry.number}
        context["outlet_events"][self.outlets[0]].extra = extra


class Export(SparkTask):
    def work(self, config: Config, context: Context) -> None:
        self.pipeline(context).export_live(config)


class Prune(Task):
    def work(self, config: Config, context: Context) -> None:
        pruned = prune(config, after=context["ti"].xcom_pull(task_ids="plan"))
        for kind, names in asdict(pruned).items():
            self.log.info("Deleted %s: %s.", kind, ", ".join(names) or "none")


@contextmanager
def _noting_refusal(context: Context) -> Iterator[None]:
    try:
        yield
    except RefusedError as refusal:
        context["ti"].xcom_push(OUTCOME, asdict(Outcome(refusal.version, "refused")))
        raise


def _planned(config: Config, context: Context) -> Run:
    return Run(config, Store(config.store).plan(context["ti"].xcom_pull(task_ids="plan") or ""))


def _release_for(run: Run, reason: str) -> Entry | None:
    """Ask the log, for an earlier try may have died just after writing to it."""
    log = run.store.log
    for entry in filter(None, map(log.entry_if_intact, range(log.head().number, 0, -1))):
        if entry.reason.startswith(reason):
            return entry
        if entry.at and entry.at < run.plan.catalog.read_at:  # from before this run's plan
            break
    return None
