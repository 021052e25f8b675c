"""In the peers' environment: build autofaiss's index, then sweep its search setting."""

import json
import logging
import sys
import time
from pathlib import Path

import autofaiss
import faiss
import numpy as np

folder = Path(sys.argv[1])
users, exact = np.load(folder / "users.npz").values()

started = time.perf_counter()
index, facts = autofaiss.build_index(
    str(folder / "vectors"),
    index_path=str(folder / "peer.index"),
    index_infos_path=str(folder / "peer.json"),
    metric_type="ip",
    verbose=logging.WARNING,
)
seconds = time.perf_counter() - started

faiss.omp_set_num_threads(1)
setting, value = ("nprobe", 4) if "IVF" in facts["index_key"] else ("efSearch", 32)
curve: list[dict] = []
while not curve or (curve[-1]["recall"] < 0.98 and value < 20_000):
    faiss.ParameterSpace().set_index_parameter(index, setting, value)
    times, recalls = [], []
    for user, best in zip(users, exact, strict=True):
        started = time.perf_counter()
        _, rows = index.search(user[None], len(best))
        times.append(time.perf_counter() - started)
        recalls.append(np.isin(best, rows).mean())
    curve.append({"ms": 1000 * np.median(times), "recall": np.mean(recalls)})
    value = round(value * 1.5)

size = (folder / "peer.index").stat().st_size
result = {"kind": facts["index_key"], "seconds": seconds, "bytes": size, "peer": curve}
(folder / "result.json").write_text(json.dumps(result))
