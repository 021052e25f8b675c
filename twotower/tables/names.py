"""Matching the config's column names to a table's: "User ID" is user_id."""

import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Part
from twotower.tables.limits import MAX_COLUMNS

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def normalise_name(name: str) -> str:
    """The name without its letter case, spacing and punctuation."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, letters)) or name.strip()


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The positions that the name may mean. The exact spelling beats the others."""
    exact = [i for i, found in enumerate(header) if found.strip() == name.strip()]
    return exact or [
        i for i, found in enumerate(header) if normalise_name(found) == normalise_name(name)
    ]


def partition_values(path: str) -> dict[str, str]:
    """The columns that a path's key=value folders stand for."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): "" if value == NULL_FOLDER else unquote(value) for key, value in pairs}


def positions(
    names: Sequence[str] | None, header: Sequence[str], part: Part, source: Source
) -> dict[str, int]:
    """Where each named column is, or with None every column. A key=value folder may give one."""
    place, found = part.copy_of or part.path, {}
    check_width(header, place)
    if names is None:
        return {name: at for at, name in enumerate(header) if name}
    for name in names:
        if len(fitting := matches(name, header)) > 1:
            twins = " and ".join(quote(header[i]) for i in fitting)
            raise InputError(f"{place}: {quote(name)} could be the columns {twins}.\nRename one.")
        if fitting:
            found[name] = fitting[0]
        elif not matches(name, list(partition_values(part.path))):
            raise missing(name, header, place, source)
    return found


def check_width(header: Sequence[str], place: str) -> None:
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{place}: there are {len(header):,} columns, and at most {MAX_COLUMNS:,} are read.\n"
            "Give each event, item or user a row, and keep only the columns that you need."
        )


def missing(name: str, header: Sequence[str], place: str, source: Source) -> InputError:
    columns = ", ".join(map(quote, header[:40])) or "none"
    return InputError(
        f"{place}: no column {quote(name)}. Its columns are: {columns}.\n"
        f"Name the right column in {source.section}. For a text file that is split wrongly or "
        "has no header, set `separator` or `columns` there."
    )


def quote(value: str) -> str:
    """A user's value as a message shows it: short, and with nothing that a terminal would obey."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in value[:80])
    return f'"{shown}..."' if len(value) > 80 else f'"{shown}"'
