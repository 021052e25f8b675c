"""Train one of RecTools' models on events.parquet, and write found.parquet for users.parquet.

peer.py als FACTORS REGULARISATION ALPHA
peer.py sasrec EPOCHS
"""

import sys
import time

import pandas as pd
from implicit.als import AlternatingLeastSquares
from rectools.dataset import Dataset
from rectools.models import ImplicitALSWrapperModel, SASRecModel


def als(factors: float, regularisation: float, alpha: float) -> ImplicitALSWrapperModel:
    inner = AlternatingLeastSquares(int(factors), regularisation, alpha, random_state=0)
    return ImplicitALSWrapperModel(inner)


def sasrec(epochs: float) -> SASRecModel:
    return SASRecModel(n_factors=64, n_blocks=2, session_max_len=20, epochs=int(epochs))


name, *settings = sys.argv[1:]
model = {"als": als, "sasrec": sasrec}[name](*map(float, settings))
events = pd.read_parquet("events.parquet").drop_duplicates(["user_id", "item_id"])
events["datetime"] = events.pop("timestamp").dt.tz_localize(None)
dataset = Dataset.construct(events.assign(weight=1.0))
started = time.perf_counter()
model.fit(dataset)
seconds = time.perf_counter() - started
users = pd.read_parquet("users.parquet").user_id
found = model.recommend(users, dataset, k=100, filter_viewed=True)
found.assign(seconds=seconds).to_parquet("found.parquet")
