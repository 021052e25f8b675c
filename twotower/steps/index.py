"""The index step: train the quantizer once, encode on the executors, then merge and tune.

It also writes the tables that a reader maps beside the index: ids, histories, labels and filters.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from twotower.columns import InputColumn, Role
from twotower.errors import TwoTowerError
from twotower.index.choose import IndexShape, choose
from twotower.index.lists import InvertedIndex
from twotower.index.merge import merge
from twotower.index.quantizer import Quantizer, train_quantizer
from twotower.index.record import IndexRecord, write_record
from twotower.index.tune import tune
from twotower.model.user_encoder import UserEncoder
from twotower.run import VERSION, Run
from twotower.serving.user_vectors import user_vectors
from twotower.steps.embed import load_array, save_array
from twotower.store.checksums import checksum
from twotower.store.folder import Folder
from twotower.times import to_micros
from twotower.version import files
from twotower.version.activity import write_recent_events
from twotower.version.baskets_writer import write_baskets
from twotower.version.catalog import CatalogTable
from twotower.version.filter_columns import write_filter_column
from twotower.version.ids import write_ids
from twotower.version.labels import write_labels
from twotower.version.plan import Plan
from twotower.version.repeats import write_repeat_items
from twotower.version.stats import EmbedStats, IndexStats
from twotower.version.users import Histories, History, write_users
from twotower.version.vectors import read_unlisted, read_vectors, write_unlisted, write_vectors

USERS = 512  # half to tune on, half to verify on


def index(run: Run, out: Folder) -> IndexStats:
    settings, spec, embedded = run.settings.index, run.plan.spec, run.stats("embed", EmbedStats)
    catalog, parts = CatalogTable(run.part(files.CATALOG).fetch()), run.output("embed") / "vectors"
    sequences, keys = run.part(files.SEQUENCES).fetch(), catalog.keys()
    # The tables are written in other threads meanwhile, as most of this step uses one core.
    with (out / VERSION).writing() as folder, ThreadPoolExecutor(2) as pool:
        tables = pool.submit(_write_tables, folder, catalog, keys, sequences, run.plan)
        baskets = pool.submit(write_baskets, folder, sequences, len(keys), spec.types)
        write_users(folder, sequences, keys)
        write_repeat_items(folder, run.part(files.TOWERS).fetch(), keys)
        listed = catalog.listed()
        write_unlisted(folder, listed)
        vectors = _join_vectors(parts, folder, embedded)

        shape = choose(int(listed.sum()), embedded.dim, settings)
        users = _sample_users(run, folder, vectors, 0 if shape.exact else USERS)
        quantizer = train_quantizer(shape, vectors, users[: USERS // 2])
        assigned = _build(run, shape, quantizer, parts, out / "codes", folder)
        built = InvertedIndex(folder)
        tables.result()  # before tuning, which times its searches
        baskets.result()
        tuning = tune(built, assigned, users, settings, shape.bits)

        write_filter = partial(_write_filter, folder, catalog, built.slots.rows)
        list(pool.map(write_filter, range(len(spec.filters)), spec.filters))
        stats = IndexStats(
            kind=shape.kind,
            lists=built.list_count,
            bytes=(folder / files.INDEX).stat().st_size + built.slots.rows.nbytes,
            k=settings.k,
            target=settings.recall,
            recall=tuning.recall,
            curve=tuning.curve,
        )
        record = IndexRecord(
            **dict(stats),
            towers=embedded.towers,
            index=checksum(folder / files.INDEX),
            budget=tuning.budget,
            filters=spec.filters,
        )
        write_record(folder, record)
    return stats


def _write_tables(
    folder: Path, catalog: CatalogTable, keys: np.ndarray, sequences: Path, plan: Plan
) -> None:
    write_ids(folder / files.ITEM_IDS, keys, catalog.ids())
    write_labels(folder, map(catalog.values, plan.spec.labelled))
    if plan.spec.towers.ranker_holdout and not plan.reembeds:
        write_recent_events(folder, sequences, plan.spec.types)


def _write_filter(
    folder: Path, catalog: CatalogTable, slot_rows: np.ndarray, number: int, name: str
) -> None:
    write_filter_column(folder, number, catalog.values(InputColumn(Role.FILTER, name)), slot_rows)


def _join_vectors(parts: Folder, folder: Path, embedded: EmbedStats) -> np.ndarray:
    arrays = (load_array(parts / name) for name in parts.files())
    if (written := write_vectors(folder, arrays, embedded.rows, embedded.dim)) != embedded.rows:
        raise TwoTowerError(
            f"{parts.url} holds {written:,} vectors for {embedded.rows:,} items.\n"
            "The workdir must be a location that the driver and every executor share."
        )
    return read_vectors(folder)


def _sample_users(run: Run, folder: Path, vectors: np.ndarray, count: int) -> np.ndarray:
    """Real users' vectors. If there are too few users, made-up ones have one event each."""
    users = Histories(folder)
    histories = [users.history(row) for row in range(min(count, len(users)))]
    items = np.random.default_rng(0).integers(len(vectors), size=(count - len(histories), 1))
    histories += map(History, items)
    encoder = UserEncoder(run.part(files.TOWERS).fetch())
    found = user_vectors(encoder, vectors, histories, [to_micros(run.plan.as_of)] * count)
    return np.concatenate([found[::2], found[1::2]])  # each half gets its share of real ones


def _build(
    run: Run, shape: IndexShape, quantizer: Quantizer, parts: Folder, codes: Folder, folder: Path
) -> np.ndarray:
    """Write the index, and return the inverted list that each row is in."""
    names, work = parts.files(), partial(_encode, quantizer, parts, codes.make())
    if shape.exact:  # less work than starting a job
        for name in names:
            work(name)
    else:
        run.spark.sparkContext.parallelize(names, len(names)).foreach(work)
    assigned = np.concatenate([np.array(load_array(codes / f"lists-{name}")) for name in names])
    encoded = (load_array(codes / name) for name in names)
    merge(folder, quantizer, assigned, encoded, read_unlisted(folder))
    codes.delete()
    return assigned


def _encode(quantizer: Quantizer, parts: Folder, out: Folder, name: str) -> None:
    lists, codes = quantizer.encode(load_array(parts / name))
    save_array(out, f"lists-{name}", lists)
    save_array(out, name, codes)
