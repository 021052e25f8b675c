"""Any source as one DataFrame of the wanted columns, before their values are interpreted."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, MapType, StringType, StructField, StructType

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables import parquet
from twotower.tables.files import InputFile
from twotower.tables.names import matches, missing, position
from twotower.tables.partitions import partition_values
from twotower.tables.rewrite import Rewrite, schema_of, slots
from twotower.tables.text import kind_of, not_one_object
from twotower.tables.values import as_string

ON_DRIVER = 64 << 20
"""Up to this many bytes, rewriting takes less time than starting Python workers."""


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    """The wanted columns by their slots, `place` (file, line, unit) and a broken row's `flaw`."""
    source: Source
    wanted: list[str]
    semicolons: bool = False
    """Separated as spreadsheets do where the comma is the decimal mark."""


def load_files(
    spark: SparkSession, source: Source, files: list[InputFile], wanted: list[str], scratch: Folder
) -> Table:
    by_kind = defaultdict(list)
    with ThreadPoolExecutor(16) as pool:
        for file, kind in zip(files, pool.map(kind_of, [f.path for f in files]), strict=True):
            by_kind[kind].append(file)
    rewrite, separators = Rewrite(source, wanted), list[str]()
    paths = [file.path for file in by_kind["parquet"]]
    frames = parquet.read_columns(spark, source, paths, wanted, scratch)
    if by_kind["csv"]:
        rows, separators = _rewritten(spark, rewrite.csv, by_kind["csv"], slots(wanted), scratch)
        frames.append(rows)
    if by_kind["json"]:
        lines, _ = _rewritten(spark, rewrite.json, by_kind["json"], ["text"], scratch)
        frames.append(_parse_json(lines, source, by_kind["json"], wanted))
    return Table(_union(frames), source, wanted, ";" in separators)


def open_table(spark: SparkSession, source: Source) -> DataFrame:
    try:
        frame = spark.table(source.table or "")
        frame.schema  # noqa: B018 (looks the table up)
    except AnalysisException as error:
        raise InputError(
            f"{source.name}: Spark cannot open it ({error.getCondition()}).\n"
            f"Check `table` in {source.section}, and the catalogue's settings in [spark] conf."
        ) from None
    return frame


def load_table(frame: DataFrame, source: Source, wanted: list[str]) -> Table:
    names = [frame.columns[position(name, frame.columns, source.name, source)] for name in wanted]
    rows = frame.select(
        *(parquet.column(n).alias(slot) for n, slot in zip(names, slots(wanted), strict=True)),
        parquet.place(F.lit(source.name), F.lit(None), "row"),
        F.lit(None).cast("string").alias("flaw"),
    )
    return Table(rows, source, wanted)


def _rewritten(
    spark: SparkSession,
    rewrite: Callable[[str, Folder], str],
    files: list[InputFile],
    texts: list[str],
    scratch: Folder,
) -> tuple[DataFrame, list[str]]:
    folder = (scratch / uuid4().hex).make()

    def attempt(job: tuple[int, str]) -> str | InputError:
        try:
            return rewrite(job[1], folder / f"part-{job[0]:06d}.parquet")
        except InputError as error:
            return error  # raised on an executor, it would be retried and arrive as a traceback

    jobs = list(enumerate(file.path for file in files))
    if len(files) > 1 and sum(file.size for file in files) > ON_DRIVER:
        results = spark.sparkContext.parallelize(jobs, min(len(jobs), 1000)).map(attempt).collect()
    else:
        results = list(map(attempt, jobs))
    for result in results:
        if isinstance(result, InputError):
            raise result
    rows = parquet.scan(spark, from_arrow_schema(schema_of(texts)), [folder.url])
    place = parquet.place(F.col("file"), F.col("line"), "line")
    return rows.select(*texts, place, "flaw"), list(map(str, results))


def _parse_json(
    lines: DataFrame, source: Source, files: list[InputFile], wanted: list[str]
) -> DataFrame:
    """Every value comes out as text, like a CSV file's, so both are read by the same rules."""
    # Spark ignores whatever follows a line's first object. Inside brackets it has to read on.
    bracketed = F.concat(F.lit("["), "text", F.lit("]"))
    objects = F.from_json(bracketed, ArrayType(MapType(StringType(), StringType())))
    own = F.when(F.size("objects") == 1, F.map_keys(F.get("objects", 0)))
    key_or_null = F.explode(F.coalesce(own, F.array(F.lit(None)))).alias("key")
    keys = lines.withColumn("objects", objects).select(key_or_null, "place", "text")
    found = keys.groupBy("key").agg(F.min(F.struct("place", "text"))).orderBy("key").take(10_000)
    for key, (place, text) in found:
        if key is None:
            raise not_one_object(place.file, place.line, text)
    names = [key for key, _ in found if key is not None]
    folders = list(partition_values(files[0].path))
    spelled = [[names[i] for i in matches(name, names)] for name in wanted]
    fields = StructType([StructField(key, StringType()) for key in sorted(set().union(*spelled))])
    cells = []
    for name, spellings in zip(wanted, spelled, strict=True):
        if spellings:
            value = F.coalesce(*(F.col("record").getField(key) for key in spellings))
            cells.append(F.nullif(value, F.lit('"NaN"')))  # Python's bare NaN, as Spark hands it on
        elif at := matches(name, folders):
            cells.append(parquet.folder_value(F.col("place.file"), folders[at[0]]))
        else:
            raise missing(name, names, source.name, source)
    records = lines.withColumn("record", F.from_json("text", fields))
    return records.select(*cells, "place", "flaw").toDF(*slots(wanted), "place", "flaw")


def _union(frames: list[DataFrame]) -> DataFrame:
    """A column whose type differs between files is read as text."""
    types = [dict(frame.dtypes) for frame in frames]
    mixed = [name for name in types[0] if len({each[name] for each in types} - {"void"}) > 1]
    alike = [
        frame.withColumns({n: as_string(F.col(n), frame.schema[n].dataType) for n in mixed})
        for frame in (frames if mixed else ())
    ]
    return reduce(lambda a, b: a.unionByName(b), alike or frames)
