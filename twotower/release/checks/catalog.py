"""The checks of the catalogue, on the items that both versions list."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from twotower.columns import InputColumn, Role
from twotower.release.checks.evidence import FEW, MOST, Evidence, among
from twotower.times import DAY
from twotower.version.sample import ItemSample
from twotower.version.verdict import Check

NEARLY_ALL = 0.9
ROUNDING = 0.05  # two factors that differ by less are the same
LARGE_FACTOR = 3  # which a sale or a delivery may apply to some items, but not to most
HUGE_FACTOR = 30  # which only another unit applies to many
YEARS = pd.Timedelta(days=2 * 365)


def catalog_size(new: Evidence, live: Evidence, shift: float) -> Check:
    """It may shrink by `shift`, and by twice that if the items that have events stay."""
    items, before = new.stats.prepare.catalog.items, live.stats.prepare.catalog.items
    keys = live.items.beside(new.items).keys
    stayed = np.isin(keys[among(keys, live.events.items)], new.items.keys)
    only_strays = len(stayed) >= FEW and 1 - stayed.mean() <= shift
    return Check(
        name="catalogue size",
        passed=before - items <= max(FEW, (2 * shift if only_strays else shift) * before),
        message=f"The catalogue has {items:,} items; the live version has {before:,}.",
    )


def listed_items(new: Evidence, live: Evidence) -> Check:
    """Whether most items have left only by their ids: users still take them, or they are back."""
    before = live.items.beside(new.items).keys
    gone = np.setdiff1d(before, new.items.keys)
    come = new.items.only(np.setdiff1d(new.items.keys, live.items.keys))
    # An item with a new id is in tonight's sample only by chance.
    found = live.items.only(gone).text.isin(come.text).sum() / new.items.share
    left, back = len(gone) / max(1, len(before)), min(1, found / max(1, len(gone)))
    listed, was_listed = (
        each.events.between(each.end - DAY, each.end).listed.mean() for each in (new, live)
    )
    return Check(
        name="listed items",
        passed=not (left > MOST and max(back, was_listed - listed) > MOST),
        message=f"{left:.0%} of the live version's items have left the catalogue, and the text of "
        f"{back:.0%} of those is back under another id. {listed:.0%} of the last day's events are "
        f"on listed items; in the live version, {was_listed:.0%}.",
    )


def filled_columns(new: Evidence, live: Evidence, shift: float) -> Check:
    """Whether a column has gone empty, or has come to hold one value for every item."""
    now, before = _common(new.items, live.items)
    if len(now.keys) < FEW:  # then any items will do
        now, before = new.items, live.items
    found = []
    for column, values, earlier in _columns(now, before):
        shares = values.index.nunique() / len(now.keys), earlier.index.nunique() / len(before.keys)
        if _fell(*shares, len(before.keys), shift):
            found.append(_emptied(column.name, *shares))
        elif constant := _became_constant(values, earlier, shift):
            found.append(f"{column.name} {constant}.")
    images, had_images, rows = _with_image(new), _with_image(live), live.stats.prepare.catalog.rows
    if images is not None and had_images is not None and _fell(images, had_images, rows, shift):
        found.append(_emptied("An image that can be read", images, had_images))
    message = " ".join(dict.fromkeys(found)) or "No column has gone empty or constant."
    return Check(name="filled columns", passed=not found, message=message)


def filter_columns(new: Evidence, live: Evidence, shift: float) -> Check:
    """Whether a filter's values have another unit or spelling, which callers do not know of."""
    found = []
    for column, values, earlier in _columns(*_common(new.items, live.items)):
        # A column that held one value for all, and now holds several, has been mended.
        if column.role is not Role.FILTER or earlier.nunique() == 1 < values.nunique():
            continue
        earlier = earlier[earlier.index.isin(values.index)]
        if values.dtype != earlier.dtype or len(earlier) < FEW:  # only the config changes a type
            continue
        if values.dtype.kind == "f":
            how = rescaled(values, earlier, shift)
        elif values.dtype.kind == "M":
            how = _redated(values, earlier)
        else:
            how = _respelt(values, earlier, shift)
        if how:
            found.append(f"{column.name} {how}.")
    message = " ".join(found) or "No filter column has another unit or spelling."
    return Check(name="filter columns", passed=not found, message=message)


def _common(new: ItemSample, live: ItemSample) -> tuple[ItemSample, ItemSample]:
    keys = np.intersect1d(new.keys, live.keys)
    return new.only(keys), live.only(keys)


def _columns(
    new: ItemSample, live: ItemSample
) -> Iterator[tuple[InputColumn, pd.Series, pd.Series]]:
    for column, values in new.values.items():
        if column in live.values:
            yield column, values, live.values[column]


def _fell(share: float, before: float, count: int, shift: float) -> bool:
    """Whether a share of `count` things fell by more than `shift`, or all but vanished."""
    return (before - share) * count >= FEW and (before - share > shift or share < before / 10)


def _emptied(name: str, share: float, before: float) -> str:
    return f"{name} is there for {share:.1%} of the items; in the live version, for {before:.1%}."


def _with_image(version: Evidence) -> float | None:
    image = version.stats.encode and version.stats.encode.image
    return 1 - image.without / version.stats.prepare.catalog.rows if image else None


def _became_constant(values: pd.Series, earlier: pd.Series, shift: float) -> str | None:
    """Whether one value has replaced two thirds of the others, on over `shift` of the items.

    A flag may be true for every item, since that hides none of them.
    """
    if values.empty or earlier.empty or values.dtype != earlier.dtype:
        return None
    [top] = values.mode()[:1].tolist()
    others, before = (values != top).mean(), (earlier != top).mean()
    if top is True or others >= before / 3 or before - others <= max(shift, FEW / len(earlier)):
        return None
    return f"is {top!r:.60} for {1 - others:.0%} of the items; it was for {1 - before:.0%}"


def rescaled(values: pd.Series, earlier: pd.Series, shift: float) -> str | None:
    """Stock moves in both directions, and a sale spares some items. A new unit does neither."""
    factors = values.groupby(level=0).mean() / earlier.groupby(level=0).mean()
    factors = factors[np.isfinite(factors) & (factors != 0)]
    if len(factors) < FEW:
        return None
    median = factors.quantile(interpolation="nearest")
    by_one_factor = np.isclose(factors, median, rtol=ROUNDING) & (abs(median - 1) > shift / 2)
    for moved, limit in [
        (by_one_factor, NEARLY_ALL),
        (factors > LARGE_FACTOR, MOST),
        (factors < 1 / LARGE_FACTOR, MOST),
        (factors > HUGE_FACTOR, shift),
        (factors < 1 / HUGE_FACTOR, shift),
    ]:
        if moved.sum() >= max(FEW, limit * len(factors)):
            factor, share = factors[moved].median(), moved.mean()
            return f"is about {factor:.3g} times what it was, for {share:.0%} of the items"
    return None


def _redated(values: pd.Series, earlier: pd.Series) -> str | None:
    """A time such as that of the last update may move for every item, but not by years."""
    moves = values.groupby(level=0).max() - earlier.groupby(level=0).max()
    share = (moves.dropna().abs() > YEARS).mean()
    return f"has moved by years for {share:.0%} of the items" if share >= NEARLY_ALL else None


def _respelt(values: pd.Series, earlier: pd.Series, shift: float) -> str | None:
    """Labels may move among the items, but not for nearly all, and common ones do not vanish."""
    cells, before = (pd.MultiIndex.from_arrays([each.index, each]) for each in (values, earlier))
    if (changed := 1 - before.isin(cells).mean()) >= NEARLY_ALL:
        key = before[~before.isin(cells)][0][0]
        old, new = (each[[key]].tolist()[0] for each in (earlier, values))
        return f"has changed for {changed:.0%} of the items, as from {old!r:.60} to {new!r:.60}"
    vanished = earlier[~earlier.isin(values)]
    if earlier.dtype == bool or len(vanished) <= max(FEW, shift * len(earlier)):
        return None
    share, example = len(vanished) / len(earlier), vanished.mode()[0]
    return f"no longer has the values that {share:.0%} of the items had, such as {example!r:.60}"
