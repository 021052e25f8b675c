"""In ScaNN's environment: build its index as its guide advises, then sweep its search."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import scann
from sweep import sweep

folder, vectors = Path(sys.argv[1]), np.load(sys.argv[2]).astype(np.float32)
users, exact = np.load(folder / "users.npz").values()
k, leaves = exact.shape[1], round(2 * math.sqrt(len(vectors)))
index = (
    scann.scann_ops_pybind.builder(vectors, k, "dot_product")
    .tree(num_leaves=leaves, num_leaves_to_search=leaves // 20, training_sample_size=50 * leaves)
    .score_ah(2, anisotropic_quantization_threshold=0.2)
    .reorder(3 * k)
    .build()
)


def searcher(visited: int, oversampling: float):
    options = {"leaves_to_search": visited, "pre_reorder_num_neighbors": int(oversampling * k)}
    return lambda user: index.search(user, **options)[0]


(folder / "result.json").write_text(json.dumps(sweep(searcher, users, exact, leaves)))
