"""The one Spark session of a process, and what it must be configured with."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from twotower.config.operations import Spark
from twotower.errors import TwoTowerError
from twotower.store.folder import Folder

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

JAVA = 17
# Results depend on these, so the config cannot change them.
FIXED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}


def spark_conf(settings: Spark) -> dict[str, str]:
    """The properties for the CLI's session and for spark-submit alike."""
    conf = {
        "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
    }
    if settings.master.startswith("local"):
        logging = Path(__file__).with_name("log4j2.properties").as_uri()
        conf |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.defaultJavaOptions": (
                f"-Dlog4j2.configurationFile={logging} -XX:+UseParallelGC"
            ),
            "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
            "spark.pyspark.python": sys.executable,
            "spark.sql.shuffle.partitions": str(8 * (os.cpu_count() or 1)),
        }
    given = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.conf.items()
    }
    return conf | given | FIXED


@cache
def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(str(Path(home, "bin", "java")) if home else "java")
    banner = subprocess.run([java, "-version"], capture_output=True).stderr if java else b""
    found = re.search(rb'version "(\d+)', banner)
    if not found or int(found[1]) < JAVA:
        where = f"JAVA_HOME ({home})" if home else "PATH"
        raise TwoTowerError(
            f"Spark needs Java {JAVA} or newer, and there is none on {where}.\n"
            "On Debian or Ubuntu, run: sudo apt-get install openjdk-17-jre-headless"
        )


def session(settings: Spark) -> "SparkSession":
    """Start Spark, or return the running session. Under spark-submit, its flags decide."""
    from pyspark.sql import SparkSession

    if running := SparkSession.getActiveSession():
        return running
    builder = SparkSession.builder.appName("twotower")
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        check_java()
        conf = spark_conf(settings)
        # Without these, an unactivated venv's workers would start the system's Python.
        os.environ.setdefault("PYSPARK_PYTHON", conf.get("spark.pyspark.python", sys.executable))
        os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
        if settings.master.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.master(settings.master).config(map=dict(conf))
    return builder.getOrCreate()


def read(spark: "SparkSession", folder: Folder) -> "DataFrame":
    """Read a folder of Parquet parts. Spark would take brackets in its path for a glob."""
    return spark.read.parquet(re.sub(r"([\\\[\]{}*?])", r"\\\1", folder.spark))


@contextmanager
def short_failures(step: str) -> Iterator[None]:
    """Say what failed inside Spark in a line, where it would print pages of Java's stack."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("py4j", "pyspark")):
            raise
        text = str(error)
        in_python = re.findall(r"^[\w.]+Error: .*", text, re.MULTILINE)
        in_java = re.findall(r"^(?:Caused by)?: (.*)", text, re.MULTILINE)
        cause = (in_python or in_java or text.strip().splitlines() or [repr(error)])[-1]
        raise TwoTowerError(f"Spark failed in the {step} step: {cause[:1000]}") from error
