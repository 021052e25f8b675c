"""Beyond one machine: a standalone Spark cluster that loses a worker, and a store on S3."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pyspark

from tests.project import DAYS, TWOTOWER, Project, day, make_events, make_items
from tests.servers import KEY, SECRET, free_ports, running, wait_for
from twotower.model.towers import ItemEncoder

HOME = Path(pyspark.__file__).parent
JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
LOOPBACK = {
    "SPARK_HOME": str(HOME),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    "SPARK_DAEMON_JAVA_OPTS": JAVA,
}


@contextmanager
def cluster(folder):
    """Yields the master's URL and its two workers."""
    (port,) = free_ports(1)
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(name, role, *words):
            program = f"org.apache.spark.deploy.{role.lower()}.{role}"
            command = [HOME / "bin/spark-class", program, "--host=127.0.0.1", "--webui-port=0"]
            command = [part for word in command for part in str(word).split("=")]
            env = os.environ | LOOPBACK | {"SPARK_LOCAL_DIRS": str(folder)}
            return stack.enter_context(running([*command, *words], folder / f"{name}.log", env=env))

        start("master", "Master", "--port", str(port))
        wait_for(lambda: "ALIVE" in (folder / "master.log").read_text())
        yield url, [start(n, "Worker", "-c", "1", "-m", "1g", "-d", folder / n, url) for n in "ab"]


def test_a_worker_killed_during_embedding_costs_no_item(tmp_path):
    (tmp_path / "events").mkdir()
    conf = {
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 2,
        "spark.sql.shuffle.partitions": 2,
        "spark.driver.extraJavaOptions": JAVA,
        "spark.executor.extraJavaOptions": JAVA,
        "spark.eventLog.enabled": True,
        "spark.eventLog.compress": False,
        "spark.eventLog.dir": str(tmp_path / "events"),
    }
    with cluster(tmp_path) as (master, workers):
        lines = "".join(f'"{key}" = {json.dumps(value)}\n' for key, value in conf.items())
        more = f'[index]\nexact_up_to = 0\n[spark]\nmaster = "{master}"\n[spark.conf]\n{lines}'
        project = Project.create(tmp_path / "project", items=make_items(3000), more=more)
        command, log = [TWOTOWER, "run", "--as-of", day(DAYS)], tmp_path / "run.log"
        with running(command, log, cwd=project.folder, env=os.environ | LOOPBACK) as night:

            def appears(pattern):
                wait_for(
                    lambda: night.poll() is not None or list(project.folder.glob(pattern)), 600
                )
                assert night.poll() is None, log.read_text()

            # Frozen beforehand, it is sure to hold one of the two tasks when it dies.
            appears("work/runs/*/*/train-*")
            worker = psutil.Process(workers[0].pid)
            family = [worker, *worker.children(recursive=True)]
            try:
                for process in family:
                    process.suspend()
                appears("work/runs/*/*/embed-*/vectors/*.npy")
            finally:
                for process in family:
                    process.kill()
            assert night.wait(600) == 0, log.read_text()
    events = b"".join(file.read_bytes() for file in (tmp_path / "events").rglob("events_*"))
    assert b"ExecutorLostFailure" in events
    assert sorted(project.ask(history=[], k=9999).item_ids) == make_items(3000).item_id.tolist()
    folder, _ = project.store.fetch(project.live)
    (catalog,) = pq.read_table(folder / "catalog").sort_by("row").combine_chunks().to_batches()
    expected = ItemEncoder(folder / "towers").embed(catalog)
    assert np.array_equal(np.load(folder / "vectors.npy"), expected.astype(np.float16))


def test_a_night_a_reembed_and_a_rollback_on_s3_leak_no_credentials(spark, s3_server, tmp_path):
    more = f'[spark.conf]\n"spark.hadoop.fs.s3a.secret.key" = "{SECRET}"\n'
    store = s3_server.new_location()
    project = Project.create(tmp_path, make_events(users=300), more=more, store=store)
    night = project.cli("run", "--as-of", day(DAYS))
    project.write("items.parquet", make_items(248))
    reembed = project.cli("reembed")
    assert len(project.ask(history=[], k=999).item_ids) == 248
    assert project.cli("rollback")["live"] == night["version"] != reembed["version"]
    assert len(project.ask(history=[], k=999).item_ids) == 240

    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-wrong"}
    denied = subprocess.run([TWOTOWER, "status"], cwd=tmp_path, env=wrong, capture_output=True)
    assert denied.returncode == 1 and b"the store failed" in denied.stderr
    objects = project.store.objects
    keys = [
        f"{top}/{name}"
        for top in ("log", "versions", "verdicts", "reports")
        for name in objects.listing(top)
    ]
    written = b"".join([*map(objects.get, keys), (night.err + reembed.err).encode(), denied.stderr])
    assert len(keys) > 40 and SECRET.encode() not in written and KEY.encode() not in written
