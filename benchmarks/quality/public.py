"""The public data sets, from their publishers' files to events.parquet and items.parquet."""

import ast
import gzip
import hashlib
from pathlib import Path

import pandas as pd

Tables = tuple[pd.DataFrame, pd.DataFrame]


def movietweetings(folder: Path) -> Tables:
    def read(name: str, *columns: str) -> pd.DataFrame:
        return pd.read_csv(folder / name, sep="::", names=columns, dtype=str, engine="python")

    events = read("ratings.dat", "user_id", "item_id", "rating", "timestamp").drop(columns="rating")
    events["timestamp"] = pd.to_datetime(events.timestamp.astype(int), unit="s", utc=True)
    items = read("movies.dat", "item_id", "title", "categories")
    return events, items.assign(categories=items.categories.fillna("").str.findall(r"[^|]+"))


def online_retail(folder: Path) -> Tables:
    """Purchases of products by known customers: no returns, postage or fees."""
    file = next(folder.glob("online_retail.csv*"))
    rows = pd.read_csv(file, dtype={"InvoiceNo": str, "StockCode": str, "CustomerID": "Int64"})
    paid = (rows.Quantity > 0) & (rows.UnitPrice > 0)
    rows = rows[paid & rows.CustomerID.notna() & rows.StockCode.str.match(r"\d")]
    events = {
        "user_id": rows.CustomerID.astype(str),
        "item_id": rows.StockCode,
        "timestamp": pd.to_datetime(rows.InvoiceDate, utc=True),
    }
    items = rows.groupby("StockCode").agg(
        title=("Description", lambda titles: titles.mode()[0].strip()),
        price=("UnitPrice", "median"),
    )
    return pd.DataFrame(events), items.rename_axis("item_id").reset_index()


def amazon_beauty(folder: Path) -> Tables:
    """Reviews have only a day. Seconds are added to keep the order of the published tables."""
    events, items = _amazon(folder, "Beauty")
    seconds = events.groupby(["user_id", "timestamp"]).cumcount()
    return events.assign(timestamp=events.timestamp + pd.to_timedelta(seconds, "s")), items


def amazon_toys(folder: Path) -> Tables:
    """Order alone, as the published models see it: an event a day, all ending on one day."""
    events, items = _amazon(folder, "Toys_and_Games")
    back = pd.to_timedelta(events.groupby("user_id").cumcount(ascending=False), "D")
    events["timestamp"] = pd.Timestamp("2013-12-31", tz="UTC") - back
    return events, items.drop(columns="brand")


def _amazon(folder: Path, category: str) -> Tables:
    reviews = pd.read_json(folder / f"reviews_{category}_5.json.gz", lines=True, dtype=False)
    reviews = reviews.sort_values("unixReviewTime", kind="stable")
    events = {
        "user_id": reviews.reviewerID,
        "item_id": reviews.asin.map(_hashed),
        "timestamp": pd.to_datetime(reviews.unixReviewTime, unit="s", utc=True),
    }
    with gzip.open(folder / f"meta_{category}.json.gz", "rt") as lines:
        rows = pd.DataFrame(map(ast.literal_eval, lines))  # Python literals, not JSON
    rows = rows[rows.asin.isin(reviews.asin)]
    items = rows[["title", "brand"]].assign(
        item_id=rows.asin.map(_hashed),
        categories=rows.categories.map(lambda paths: [name for path in paths for name in path]),
    )
    return pd.DataFrame(events), items


def _hashed(asin: str) -> str:
    """Neighbouring ids are related products, which no model should be told."""
    return hashlib.sha256(asin.encode()).hexdigest()[:12]


SETS = {
    "movietweetings": movietweetings,
    "online-retail": online_retail,
    "amazon-beauty": amazon_beauty,
    "amazon-toys": amazon_toys,
}


def load(data: Path, name: str) -> Tables:
    """The set's tables in data/NAME, which are made from the files in `data` on first use."""
    if name.endswith("-ids"):  # the same set, with no features
        events, items = load(data, name.removesuffix("-ids"))
        return events, items[["item_id"]]
    files = data / name / "events.parquet", data / name / "items.parquet"
    if not files[1].exists():
        if name not in SETS:
            raise SystemExit(f"{files[1]} is missing. docs/quality.md says what it holds.")
        tables = SETS[name](data)
        (data / name).mkdir(exist_ok=True)
        for table, file in zip(tables, files, strict=True):
            table.to_parquet(file, index=False)
    return pd.read_parquet(files[0]), pd.read_parquet(files[1])
