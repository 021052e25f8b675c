"""The index beside autofaiss's, on the same vectors and users."""

import json
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scale.pipeline import live
from benchmarks.scale.reader import K, some_users, timed
from twotower.index.search import Query, SearchBudget, search
from twotower.index.tune import GroundTruth
from twotower.serving.version import Version

# By the name of an environment's folder. autofaiss needs numpy 1.
PACKAGES = {
    "peers": ["autofaiss==2.18.0", "numpy==1.26.4", "pyarrow<21", "matplotlib"],
    "scann": ["scann==1.4.2"],
}
USERS = 300
SCALES = (0.125, 0.25, 0.5, 0.7, 1, 1.4, 2, 4)
PART = 1_000_000


def run_script(name: str, *arguments: Path, peers: str = "peers") -> None:
    """Run one of this folder's scripts in the peers' environment, which is made on first use."""
    folder = Path(".tools", peers).absolute()
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[peers]], check=True)
        installed.touch()
    script = Path(__file__).parent / "scripts" / name
    subprocess.run([python, script, *arguments], check=True, stdout=sys.stderr)


def autofaiss(project: Path, _: int) -> dict:
    """Its build with default settings, and both indexes' recall against latency on one thread."""
    folder, manifest = live(project)
    version = Version(folder, manifest.plan)
    sample = GroundTruth.of(version.index, some_users(version, USERS)[1], K)
    with tempfile.TemporaryDirectory(dir=project) as temporary:
        scratch = Path(temporary)
        (scratch / "vectors").mkdir()
        for start in range(0, len(version.items), PART):
            part = version.index.vectors[start : start + PART].astype(np.float32)
            np.save(scratch / "vectors" / f"{start:010}.npy", part)
        np.savez(scratch / "users.npz", sample.users, [answer.rows for answer in sample.answers])
        run_script("build_autofaiss.py", scratch)
        result = json.loads((scratch / "result.json").read_text())
    budgets = [version.record.budget.scaled(scale) for scale in SCALES]
    _point(version, sample, budgets[-1])  # the peer is in memory too when it is timed
    return result | {"twotower": [_point(version, sample, budget) for budget in budgets]}


def _point(version: Version, sample: GroundTruth, budget: SearchBudget) -> dict:
    queries = [[Query(user, K)] for user in sample.users]
    answers, point = timed(partial(search, version.index, budget), queries)
    pairs = zip(answers, sample.answers, strict=True)
    return point | {"recall": np.mean([np.isin(b.rows, a.rows).mean() for [a], b in pairs])}
