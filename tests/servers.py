"""Real servers on loopback, started and ended by the tests that need them."""

import json
import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from unittest import mock

from pyarrow import fs

KEY, SECRET = "dummy-key-id", "dummy-secret-0123456789"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def wait_for(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(pause)
    return result


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def running(command, log, **options):
    """A process and its children, with their output in a file."""
    with log.open("w") as out:
        process = subprocess.Popen(
            command, stdout=out, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        kill_group(process)


@dataclass
class S3:
    environment: dict
    process: subprocess.Popen

    def new_location(self):
        return f"s3://bucket/{uuid.uuid4().hex[:8]}"


@contextmanager
def seaweedfs(folder):
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identities = [identity | {"actions": ["Admin", "Read", "Write", "List"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-master.raftHashicorp"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    environment = {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def has_bucket():
        options = {"endpoint_override": endpoint, "scheme": "http", "region": "us-east-1"}
        client = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **options
        )
        with suppress(OSError):
            client.create_dir("bucket")
            with client.open_output_stream("bucket/ready") as stream:
                stream.write(b"so that it has a volume")
            return True

    one_volume = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # more take it a minute
    with running(command, folder / "log", cwd=folder, env=one_volume) as process:
        with mock.patch.dict(os.environ, environment):
            wait_for(has_bucket, pause=0.3)
        yield S3(environment, process)
