"""What reaches spark-submit. A stand-in for it records its arguments and its properties."""

import json
import threading

import psutil
import pytest

from tests.project import Project
from tests.servers import wait_for
from tests.versions import plan_of
from twotower.config.operations import Spark
from twotower.jobs.mailbox import JobRequest, posted
from twotower.run import Run

RECORDER = """#!/bin/bash
printf '%s\\n' "$@" > "$SPARK_HOME/arguments"
while [ "$1" != --properties-file ]; do shift; done
cp -p "$2" "$SPARK_HOME/properties"
"""


@pytest.fixture
def spark_submit(tmp_path, monkeypatch):
    file = tmp_path / "bin" / "spark-submit"
    file.parent.mkdir()
    file.write_text(RECORDER)
    file.chmod(0o700)
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    return file


@pytest.fixture
def submit(spark_submit, tmp_path, monkeypatch):
    from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
    from airflow.sdk import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    from twotower.dags.spark_hook import ConfiguredHook

    def submit(settings, host=None):
        def get_connection(_, conn_id):
            if host is None:
                raise AirflowNotFoundException(conn_id)
            extra = json.dumps({"queue": "nightly"})
            return Connection(conn_id=conn_id, conn_type="spark", host=host, extra=extra)

        monkeypatch.setattr(SparkSubmitHook, "get_connection", get_connection)
        ConfiguredHook(settings).submit("job.py")
        return (tmp_path / "arguments").read_text().splitlines()

    return submit


@pytest.mark.parametrize(
    ("configured", "connection", "master", "queue"),
    [
        ({}, None, "local[*]", False),
        ({}, "spark://127.0.0.1:7077", "spark://127.0.0.1:7077", True),
        ({"master": "local[3]"}, "yarn", "local[3]", False),
        ({"master": "spark://127.0.0.1:7077"}, None, "spark://127.0.0.1:7077", False),
        ({"master": "yarn"}, "local[2]", "yarn", True),
    ],
)
def test_the_configs_master_comes_before_the_connections(
    submit, tmp_path, configured, connection, master, queue
):
    arguments = submit(Spark(**configured), connection)
    assert arguments[arguments.index("--master") + 1] == master
    assert ("--queue" in arguments) == queue
    # Executors elsewhere could not reach a driver on loopback.
    assert ("127.0.0.1" in (tmp_path / "properties").read_text()) == master.startswith("local")


def test_properties_reach_java_unchanged_and_stay_off_the_command_line(submit, tmp_path, spark):
    conf = {"spark.odd key:=": 'a\\b\n"c" = {{ d }} $(e) #é😀', "spark.x.password": "hunter2-abc"}
    assert not any("hunter2" in word for word in submit(Spark(conf=conf)))
    file = tmp_path / "properties"
    assert file.stat().st_mode & 0o077 == 0
    read = spark._jvm.org.apache.spark.util.Utils.getPropertiesFromFile(str(file))
    assert {key: read.apply(key) for key in conf} == conf
    assert read.apply("spark.sql.session.timeZone") == "UTC"


def test_a_request_carries_the_config_without_sparks_properties(tmp_path):
    more = '[gate]\nshift = 0.5\n[spark.conf]\n"spark.x" = "hunter2"\n'
    config = Project.create(tmp_path, more=more).config
    with posted(JobRequest(config=config, version="v")) as box:
        (file,) = (tmp_path / "store").rglob("*.json")
        assert "hunter2" not in file.read_text()
        assert box.request().config == config.model_copy(update={"spark": Spark()})
    assert not file.exists()


def test_killing_a_task_ends_the_jobs_python_too(spark_submit, tmp_path):
    from airflow.sdk.exceptions import AirflowException

    from twotower.dags.operators import SparkTask

    pid = tmp_path / "pid"
    spark_submit.write_text(f"#!/bin/bash\nsleep 600 &\necho $! > '{pid}'\nexec sleep 600\n")
    project = Project.create(tmp_path)
    task = SparkTask(task_id="train", config_file=project.file)

    def kill():
        wait_for(lambda: pid.exists() and pid.read_text())
        task.on_kill()

    threading.Thread(target=kill).start()
    with pytest.raises(AirflowException, match="-9"):
        task.submit("train", Run(project.config, plan_of("v")), {})
    job = int(pid.read_text())
    assert not psutil.pid_exists(job) or psutil.Process(job).status() == psutil.STATUS_ZOMBIE
