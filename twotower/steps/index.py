"""Make the vectors searchable: train the lists once, encode on the executors, merge and tune."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from twotower.arrays import memory_map
from twotower.config import Settings
from twotower.errors import TwoTowerError
from twotower.index.choose import IndexShape, choose
from twotower.index.lists import UNLISTED, VECTORS, InvertedIndex
from twotower.index.merge import INDEX, merge
from twotower.index.quantizer import Quantizer, train_quantizer
from twotower.index.record import RECORD, IndexRecord
from twotower.index.tune import tune
from twotower.model.towers import UserEncoder
from twotower.run import VERSION, Run
from twotower.serving.activity import write_activity
from twotower.serving.columns import write_column
from twotower.serving.filters import FILTERS
from twotower.serving.ids import write_ids
from twotower.serving.labels import labelled, write_labels
from twotower.serving.users import History, Users, user_vectors, write_users
from twotower.serving.version import ITEM_IDS
from twotower.steps.embed import load_array, save_array
from twotower.store.checksums import checksum
from twotower.store.folder import Folder
from twotower.store.parts import read_column, read_schema
from twotower.store.records import Facts
from twotower.times import parse_time

USERS = 512  # half to tune on, half to verify on


def index(run: Run, out: Folder) -> Facts:
    settings, embedded = run.settings.index, run.facts("embed")
    catalog, parts = run.part("catalog").fetch(), run.output("embed") / "vectors"
    sequences, keys = run.part("sequences").fetch(), read_column(catalog, "key")
    # The tables beside the index are written meanwhile, as most of this step uses one core.
    with (out / VERSION).writing() as folder, ThreadPoolExecutor(2) as pool:
        tables = pool.submit(_write_tables, folder, catalog, keys, sequences, run.settings)
        write_users(folder, sequences, keys.to_numpy())
        unlisted = np.flatnonzero(~read_column(catalog, "listed").to_numpy())
        np.save(folder / UNLISTED, unlisted)
        vectors = _join(parts, folder / VECTORS, embedded["rows"], embedded["dim"])

        shape = choose(len(vectors) - len(unlisted), embedded["dim"], settings)
        users = _some_users(run, folder, vectors, 0 if shape.exact else USERS)
        quantizer = train_quantizer(shape, vectors, users[: USERS // 2])
        assigned = _build(run, shape, quantizer, parts, out / "codes", folder)
        lists = InvertedIndex(folder)
        tables.result()  # before tuning, which times its searches
        tuning = tune(lists, assigned, users, settings, shape.bits)

        filters = [name for name in read_schema(catalog).names if name.startswith("filter:")]
        write_filter = partial(_write_filter, folder, catalog, lists.slots.rows)
        list(pool.map(write_filter, range(len(filters)), filters))
        record = IndexRecord(
            towers=embedded["towers"],
            index=checksum(folder / INDEX),
            kind=shape.kind,
            lists=lists.index.nlist,
            bytes=(folder / INDEX).stat().st_size + lists.slots.rows.nbytes,
            k=settings.k,
            target=settings.recall,
            budget=tuning.budget,
            filters=[name.removeprefix("filter:") for name in filters],
            recall=tuning.recall,
            curve=tuning.curve,
        )
        (folder / RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")
    return record.model_dump(exclude={"towers", "index", "budget", "filters"})


def _write_tables(
    folder: Path, catalog: Path, keys: pa.ChunkedArray, sequences: Path, settings: Settings
) -> None:
    write_ids(folder / ITEM_IDS, keys, read_column(catalog, "item_id"))
    write_labels(folder, (read_column(catalog, name) for name in labelled(settings).values()))
    if settings.rank:
        write_activity(folder, sequences)


def _write_filter(folder: Path, catalog: Path, rows: np.ndarray, number: int, name: str) -> None:
    write_column(folder / FILTERS / str(number), read_column(catalog, name), rows)


def _join(parts: Folder, file: Path, rows: int, dim: int) -> np.ndarray:
    """Append the embed step's parts, one in memory at a time."""
    written = 0
    with file.open("wb") as stream:
        header = {"descr": "<f2", "fortran_order": False, "shape": (rows, dim)}
        np.lib.format.write_array_header_1_0(stream, header)
        for name in parts.files():
            part = load_array(parts / name)
            stream.write(part.data)
            written += len(part)
    if written != rows:
        raise TwoTowerError(
            f"{parts.url} holds {written:,} vectors for {rows:,} items.\n"
            "The workdir must be a location that the driver and every executor share."
        )
    return memory_map(file)


def _some_users(run: Run, folder: Path, vectors: np.ndarray, count: int) -> np.ndarray:
    """Real users' vectors. If there are too few users, the rest have looked at one item each."""
    users = Users(folder)
    histories = [users.history(row) for row in range(min(count, len(users)))]
    items = np.random.default_rng(0).integers(len(vectors), size=(count - len(histories), 1))
    histories += map(History, items)
    encoder = UserEncoder(run.part("towers").fetch())
    found = user_vectors(encoder, vectors, histories, [parse_time("as_of", run.plan.as_of)] * count)
    return np.concatenate([found[::2], found[1::2]])  # each half gets its share of real ones


def _build(
    run: Run, shape: IndexShape, quantizer: Quantizer, parts: Folder, codes: Folder, folder: Path
) -> np.ndarray:
    """Write the index, and return each row's list."""
    names, work = parts.files(), partial(_encode, quantizer, parts, codes.make())
    if shape.exact:  # less work than starting a job
        for name in names:
            work(name)
    else:
        run.spark.sparkContext.parallelize(names, len(names)).foreach(work)
    assigned = np.concatenate([np.array(load_array(codes / f"lists-{name}")) for name in names])
    encoded = (load_array(codes / name) for name in names)
    merge(folder, quantizer, assigned, encoded, memory_map(folder / UNLISTED))
    codes.delete()
    return assigned


def _encode(quantizer: Quantizer, parts: Folder, out: Folder, name: str) -> None:
    lists, codes = quantizer.encode(load_array(parts / name))
    save_array(out, f"lists-{name}", lists)
    save_array(out, name, codes)
