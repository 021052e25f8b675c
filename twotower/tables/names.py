"""Matching the config's column names to a table's: "User ID" is user_id."""

import unicodedata
from collections.abc import Sequence

from twotower.config.inputs import Source
from twotower.errors import InputError


def plain(name: str) -> str:
    """The name without its letter case, spacing and punctuation."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, letters)) or name.strip()


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The positions that the name may mean. The exact spelling beats the others."""
    exact = [i for i, found in enumerate(header) if found.strip() == name.strip()]
    return exact or [i for i, found in enumerate(header) if plain(found) == plain(name)]


def position(name: str, header: Sequence[str], place: str, source: Source) -> int:
    found = matches(name, header)
    if not found:
        raise missing(name, header, place, source)
    if len(found) > 1:
        twins = " and ".join(quote(header[i]) for i in found)
        raise InputError(f"{place}: {quote(name)} could be the columns {twins}.\nRename one.")
    return found[0]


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
