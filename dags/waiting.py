"""A run's as-of, and the wait for the input of that day."""

from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context

from twotower.config import Config, load_config
from twotower.config.schedule import Schedule
from twotower.dags.operators import Task
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables.files import list_files
from twotower.times import iso, now, parse_as_of


def as_of(context: Context) -> datetime:
    """The Param, else the logical date, else the moment of the trigger. A retry gets the same."""
    dag_run = context["dag_run"]
    moment = (dag_run.logical_date or dag_run.run_after).replace(microsecond=0)
    return parse_as_of(context["params"]["as_of"] or moment.isoformat())


def missing_input(config: Config, moment: datetime) -> str | None:
    marker = config.schedule.marker_at(moment)
    if marker and not Folder(marker).exists():
        return f"{marker}: the marker is not there."
    for source in (config.events, config.catalog, config.users):
        if source and source.is_dated:
            try:
                list_files(source, moment)
            except InputError as error:
                return str(error)
    return None


class WaitForInput(Task, BaseSensorOperator):
    """Looks after seconds at first, then every two minutes, and holds no worker in between."""

    def __init__(self, *, schedule: Schedule, **kwargs: Any) -> None:
        super().__init__(
            mode="reschedule",
            timeout=timedelta(hours=schedule.deadline_hours, minutes=schedule.delay_minutes),
            poke_interval=10,
            exponential_backoff=True,
            max_wait=timedelta(minutes=2),
            **kwargs,
        )

    def work(self, config: Config, context: Context) -> None:
        BaseSensorOperator.execute(self, context)

    def poke(self, context: Context) -> bool:
        config, moment = load_config(self.config_file), as_of(context)
        if moment > now():
            return True  # for the plan to refuse
        start = moment + timedelta(minutes=config.schedule.delay_minutes)
        if context["dag_run"].run_type == "scheduled" and now() < start:
            self.log.info("Waiting until %s.", iso(start))
            return False
        if missing := missing_input(config, moment):
            self.log.info("Waiting for the input of %s. %s", iso(moment), missing)
        return not missing
