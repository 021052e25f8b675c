"""The train step: in this process, or in several through Spark's TorchDistributor."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from torch import distributed

from twotower.config import Config
from twotower.errors import TwoTowerError
from twotower.model.architecture import default_dim, read_architecture
from twotower.model.new_items import NEW_ITEMS
from twotower.model.towers import POPULARITY
from twotower.progress_lines import bars_as_lines
from twotower.run import VERSION, Run
from twotower.steps.count import sampling
from twotower.steps.encode import catalog_parts
from twotower.store.folder import Folder
from twotower.times import to_micros
from twotower.training import loop
from twotower.training.inputs import TrainingInputs
from twotower.version import files
from twotower.version.plan import Plan
from twotower.version.stats import PrepareStats, TrainStats
from twotower.version.store import UNUSABLE

log = logging.getLogger("twotower")


def train(run: Run, out: Folder) -> TrainStats:
    if run.settings.train.workers > 1:
        with redirect_stdout(sys.stderr):
            return _distribute(run, out)
    return _train_into(run, out)


def _train_into(run: Run, out: Folder) -> TrainStats:
    with (out / VERSION / files.TOWERS).writing() as folder, bars_as_lines():
        return loop.train(_inputs(run), folder)


def _inputs(run: Run) -> TrainingInputs:
    parent = run.warm_start_towers()
    shape, replay, sampling_seed = sampling(run)
    dim = run.plan.spec.towers.dim or default_dim(run.stats("prepare", PrepareStats).catalog.rows)
    return TrainingInputs(
        catalog=catalog_parts(run).fetch(),
        sequences=run.part(files.SEQUENCES).fetch(),
        counts=run.part(files.COUNTS).fetch(),
        parent=parent,
        settings=run.settings.train,
        dim=read_architecture(parent).dim if parent else dim,
        shape=shape,
        replay=replay,
        sampling_seed=sampling_seed,
        exclude_seen=run.plan.spec.towers.exclude_seen,
        as_of=to_micros(run.plan.as_of),
        types=run.plan.spec.types,
        checkpoint=run.folder / "checkpoint.safetensors",
        layers=run.plan.spec.towers.layers,
        width=run.plan.spec.towers.width,
        last_night=_last_night(run),
    )


def _last_night(run: Run) -> Path | None:
    """The towers of the catalogue's base, if they record its night's items. A backfill has none."""
    if not (base := run.plan.catalog_base):
        return None
    wanted = [f"{files.TOWERS}/{name}" for name in (POPULARITY, NEW_ITEMS)]
    try:
        folder = run.store.fetch(base, wanted).folder / files.TOWERS
    except UNUSABLE as error:
        log.warning("Telling new items by the log alone. %s", error)
        return None
    return folder if (folder / NEW_ITEMS).exists() else None


def _distribute(run: Run, out: Folder) -> TrainStats:
    from pyspark.ml.torch.distributor import TorchDistributor

    local = str(run.spark.sparkContext.master).startswith("local")
    gpus = not local and bool(run.spark.conf.get("spark.task.resource.gpu.amount", None))
    distributor: Any = TorchDistributor(run.settings.train.workers, local, use_gpu=gpus)
    if not local:
        return distributor.run(_work, run.config, run.plan, out, "env://")
    with tempfile.TemporaryDirectory(prefix="twotower-") as scratch:
        # `_run` is how Spark's own DeepSpeed distributor brings its launcher.
        rendezvous = Path(scratch, "group").as_uri()
        return distributor._run(_work, _launch_on_loopback, run.config, run.plan, out, rendezvous)


def _launch_on_loopback(settings: dict[str, Any], script: str, *_: object) -> None:
    """Spark's launcher has the workers meet at a port open to the network. These use a file."""
    workers = settings["num_processes"]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={workers}"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"),
        *(f"--rdzv-endpoint={script}.rendezvous", script),
    ]
    environment = {
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // workers)),
        **os.environ,
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    output = ""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as launcher:
        for line in launcher.stdout or ():
            output = (output + line)[-6000:]
            if line.startswith("train:"):  # the first worker's progress
                print(line, end="", file=sys.stderr, flush=True)
    if launcher.returncode:
        raise TwoTowerError(f"A training worker failed:\n{output}")


def _work(config: Config, plan: Plan, out: Folder, rendezvous: str) -> TrainStats:
    """One worker. Gloo, because NCCL cannot sum the tables' sparse gradients."""
    rank, workers = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=workers)
    try:
        run = Run(config, plan)
        return loop.train(_inputs(run), None) if rank else _train_into(run, out)
    finally:
        distributed.destroy_process_group()
