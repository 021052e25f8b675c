"""The DAGs: their schedules, Params and Assets, and the order of their tasks."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Asset, CronTriggerTimetable, DeltaTriggerTimetable, Param, chain

from twotower.config import load_config
from twotower.dags import manual, tasks
from twotower.dags.links import report_url
from twotower.dags.operators import ConfigFile, Task
from twotower.dags.summary import Summary
from twotower.dags.updating import RunUpdate
from twotower.dags.waiting import WaitForInput
from twotower.pipeline import building_steps
from twotower.version.plan import BuildKind
from twotower.version.reports import INDEX

CRON = {"day": "0 0 * * *", "hour": "0 * * * *"}
RETRIES = {"retries": 3, "retry_exponential_backoff": 2}


def airflow_dags(config_file: ConfigFile, **options: Any) -> tuple[DAG, ...]:
    """Add one config's DAGs: the night, the re-embed and, with `update_minutes`, the update.

    The options are the fields of Deployment. Airflow parses only files with the words "airflow"
    and "dag" in them, hence the name.
    """
    deployment = Deployment(config_file, **options)
    dags = deployment.nightly(), deployment.reembed(), deployment.update()
    return tuple(dag for dag in dags if dag is not None)


@dataclass(frozen=True)
class Deployment:
    config_file: ConfigFile = None
    name: str = "twotower"
    """Begins the names of the DAGs and the Assets."""
    catalog: Asset | None = None
    """The Asset that starts a re-embed; NAME_catalog by default."""
    default_args: dict[str, Any] = field(default_factory=dict)
    """For every task: retries, a pool, callbacks, the Spark connection's id."""

    def nightly(self) -> DAG:
        schedule = load_config(self.config_file).schedule
        with self._building_dag(
            "nightly",
            description="Train the towers, embed and index the catalogue, judge, release.",
            # With no interval, the logical date is the as-of. No start date: any day backfills.
            schedule=CronTriggerTimetable(
                CRON[schedule.every], timezone="UTC", run_immediately=True
            ),
            max_active_runs=2,  # so that a run which waits for input holds up no manual one
            params=manual.nightly_params(),
        ) as dag:
            wait = self._task(WaitForInput, "wait", schedule=schedule)
            chain(wait, self._task(tasks.PlanNight, "plan"), *self._after_plan("nightly"))
        return dag

    def reembed(self) -> DAG:
        with self._building_dag(
            "reembed",
            description="Put the newest catalogue under the live towers, judge, release.",
            schedule=[self.catalog or Asset(f"{self.name}_catalog")],
            max_active_runs=1,  # the Asset events that come meanwhile make one run together
            params={},
        ) as dag:
            chain(self._task(tasks.PlanReembed, "plan"), *self._after_plan("reembed"))
        return dag

    def update(self) -> DAG | None:
        if not (minutes := load_config(self.config_file).schedule.update_minutes):
            return None
        with self._dag(
            "update",
            description="Serve changed catalogue rows and new events, with no training.",
            doc_md=manual.UPDATE,
            # Not cron, whose */7 starts anew each hour.
            schedule=DeltaTriggerTimetable(timedelta(minutes=minutes)),
            max_active_runs=1,
            params=manual.update_params(),
            retry_delay=timedelta(seconds=10),  # a run that waits to retry holds up the next
        ) as dag:
            self._task(RunUpdate, "update")
        return dag

    def _building_dag(self, kind: BuildKind, params: dict[str, Param], **arguments: Any) -> DAG:
        index = report_url(f"{self.name}_{kind}", INDEX)
        return self._dag(
            kind,
            doc_md=manual.DAGS[kind] + manual.ENDING.format(index=index),
            params={**params, "promote": manual.promote_param()},
            retry_delay=timedelta(minutes=1),
            **arguments,
        )

    def _dag(self, kind: str, retry_delay: timedelta, **arguments: Any) -> DAG:
        return DAG(
            f"{self.name}_{kind}",
            catchup=False,
            default_args=RETRIES | {"retry_delay": retry_delay} | self.default_args,
            tags={"twotower"},
            **arguments,
        )

    def _after_plan(self, kind: BuildKind) -> list[Any]:
        config = load_config(self.config_file)
        on_release = [self._task(tasks.Announce, "announce", outlets=[Asset(f"{self.name}_live")])]
        if config.export:
            on_release.append(self._task(tasks.Export, "export"))
        has_encoders = bool(config.model.text_encoder or config.model.image_encoder)
        steps = building_steps(kind, has_encoders, config.rank is not None)
        return [
            *(self._task(tasks.Build, step) for step in [*steps, "publish"]),
            self._task(tasks.Validate, "validate"),
            self._task(tasks.Promote, "promote"),
            on_release,
            # A teardown runs whatever happened before it, and does not turn a failed run green.
            self._task(tasks.Prune, "prune").as_teardown(),
            # The API server has no config file, so it learns here where the reports are.
            self._task(
                Summary, "summary", doc_json=json.dumps({"store": config.store})
            ).as_teardown(),
        ]

    def _task(self, operator: type[Task], name: str, **arguments: Any) -> Task:
        doc = manual.TASKS[name]
        return operator(task_id=name, config_file=self.config_file, doc_md=doc, **arguments)
