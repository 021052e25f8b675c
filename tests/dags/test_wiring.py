"""The DAGs' shape, their as-of, and what they wait for."""

import os
import re
import subprocess
import sys
from calendar import monthrange
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.project import Project, make_items
from twotower import jobs
from twotower.config.schedule import Schedule
from twotower.pipeline import BUILDING_STEPS

MIDNIGHT = datetime(2024, 3, 1, tzinfo=UTC)
LATER = datetime(2024, 5, 6, 7, 8, 9, 123456, tzinfo=UTC)
PARSE = """
import sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1])
print(sorted(bag.dags), bag.import_errors, {"torch", "pyspark", "faiss"} & set(sys.modules))
"""


def dags(project, **options):
    from twotower.dags.wiring import airflow_dags

    return airflow_dags(project.file, **options)


def context(logical_date=None, as_of=None, run_type="manual"):
    dag_run = SimpleNamespace(logical_date=logical_date, run_after=LATER, run_type=run_type)
    return {"dag_run": dag_run, "params": {"as_of": as_of}}


@pytest.mark.parametrize(
    ("more", "third"), [("", []), ("[schedule]\nupdate_minutes = 5\n", ["twotower_update"])]
)
def test_parsing_the_folder_finds_the_dags_and_imports_nothing_heavy(tmp_path, more, third):
    env = os.environ | {"TWOTOWER_CONFIG": str(Project.create(tmp_path, more=more).file)}
    folder = Path(__file__).parents[2] / "dags"
    command = [sys.executable, "-c", PARSE, folder]
    out = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert out.splitlines()[-1] == f"{['twotower_nightly', 'twotower_reembed', *third]} {{}} set()"


def test_updates_come_as_often_as_asked_and_one_at_a_time(tmp_path):
    from airflow.serialization.serialized_objects import DagSerialization

    *_, update = dags(Project.create(tmp_path, more="[schedule]\nupdate_minutes = 45\n"))
    assert (update.dag_id, update.catchup, update.max_active_runs) == ("twotower_update", False, 1)
    assert update.doc_md and update.get_task("update").doc_md
    stored = DagSerialization.deserialize_dag(DagSerialization.serialize_dag(update))
    runs = stored.iter_dagrun_infos_between(MIDNIGHT, MIDNIGHT + timedelta(minutes=90))
    assert [f"{run.logical_date:%H:%M}" for run in runs] == ["00:00", "00:45", "01:30"]


def test_each_step_is_a_task_and_the_spark_steps_have_a_job(tmp_path):
    from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator

    nightly, reembed = dags(Project.create(tmp_path, more="[rank]\n[export]\n"), name="shop")
    assert (nightly.dag_id, reembed.dag_id) == ("shop_nightly", "shop_reembed")
    assert " ".join(task.task_id for task in nightly.topological_sort()) == (
        "wait plan prepare count train embed index rank publish validate promote "
        "announce export prune summary"
    )
    assert " ".join(task.task_id for task in reembed.topological_sort()) == (
        "plan prepare embed index publish validate promote announce export prune summary"
    )
    assert all(each.doc_md for each in (nightly, reembed, *nightly.tasks, *reembed.tasks))
    assert isinstance(nightly.get_task("embed"), SparkSubmitOperator)
    assert nightly.get_task("wait").reschedule
    assert not any(task.template_fields for task in nightly.tasks + reembed.tasks)
    for job in (*BUILDING_STEPS, "export"):
        assert f'main("{job}")' in Path(jobs.__file__).with_name(f"{job}.py").read_text()


@pytest.mark.parametrize(("every", "hours"), [("day", 24), ("hour", 1)])
def test_scheduled_and_backfilled_dates_are_whole_periods_of_utc(tmp_path, every, hours):
    from airflow.serialization.serialized_objects import DagSerialization

    nightly, _ = dags(Project.create(tmp_path, more=f'[schedule]\nevery = "{every}"\n'))
    stored = DagSerialization.deserialize_dag(DagSerialization.serialize_dag(nightly))
    runs = stored.iter_dagrun_infos_between(MIDNIGHT, MIDNIGHT + timedelta(hours=2 * hours))
    assert [run.logical_date for run in runs] == [
        MIDNIGHT + timedelta(hours=n * hours) for n in range(3)
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"logical_date": MIDNIGHT}, MIDNIGHT),
        ({"logical_date": MIDNIGHT.astimezone(timezone(timedelta(hours=-8)))}, MIDNIGHT),
        ({"logical_date": LATER, "as_of": "2024-03-01"}, MIDNIGHT),
        ({"as_of": "2024-03-01T01:00+01:00"}, MIDNIGHT),
        ({}, datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)),
    ],
)
def test_as_of(given, expected):
    from twotower.dags.waiting import as_of

    assert as_of(context(**given)).isoformat() == expected.isoformat()


def test_the_form_takes_just_the_dates_and_times_that_exist():
    from airflow.sdk.exceptions import ParamValidationError

    from twotower.dags.manual import AS_OF, nightly_params

    for year, month, day in product((1900, 2000, 2023, 2024), range(14), range(33)):
        exists = 1 <= month <= 12 and 1 <= day <= monthrange(year, month)[1]
        assert bool(re.match(AS_OF, f"{year}-{month:02}-{day:02}T06:00")) == exists
    param = nightly_params()["as_of"]
    for good in (None, "", "2024-02-29", "20240229", "2024-03-01 01:00-08:00", LATER.isoformat()):
        assert param.resolve(good) == good
    for bad in ("31/03/2024", "2023-02-29", "2024-03-01T24:30", "today", "{{ 2000 + 24 }}-02-01"):
        with pytest.raises(ParamValidationError, match="is not a 'date'"):
            param.resolve(bad)


@pytest.mark.parametrize(
    ("every", "previous"), [("day", "2024-02-29T00"), ("hour", "2024-02-29T23")]
)
def test_a_marker_names_the_period_that_ended_or_the_one_that_begins(every, previous):
    schedule = Schedule(every=every, marker="/in/{previous_date}T{previous_hour}/{date}T{hour}")
    assert schedule.marker_at(MIDNIGHT) == f"/in/{previous}/2024-03-01T00"


def test_it_waits_for_the_marker_and_for_that_days_snapshot(tmp_path):
    more = '[schedule]\nmarker = "ready-{date}"\n'
    project = Project.create(tmp_path, catalog="items/{date}.parquet", more=more)
    wait = dags(project)[0].get_task("wait")
    project.write("items/2024-02-29.parquet", make_items())
    project.write("items/2024-03-02.parquet", make_items())
    assert not wait.poke(context(MIDNIGHT + timedelta(days=1)))
    (tmp_path / "ready-2024-03-01").touch()
    assert not wait.poke(context(MIDNIGHT))
    project.write("items/2024-03-01.parquet", make_items())
    assert wait.poke(context(MIDNIGHT))


def test_only_a_scheduled_run_waits_out_the_delay(tmp_path):
    project = Project.create(tmp_path, more="[schedule]\ndelay_minutes = 120\n")
    wait, now = dags(project)[0].get_task("wait"), datetime.now(UTC)
    assert not wait.poke(context(now - timedelta(hours=1), run_type="scheduled"))
    assert wait.poke(context(now - timedelta(hours=3), run_type="scheduled"))
    assert wait.poke(context(now - timedelta(hours=1)))
