"""Which way of quoting a delimited file follows.

Arrow's parser never refuses a quote: it reads `"Big" box` as `Big box`, and lets `"open` swallow
the rows below. So it is only given text that has matched the grammar of one way of quoting.
"""

import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Part
from twotower.tables.formats.header import Header
from twotower.tables.formats.text import Block, read_blocks
from twotower.tables.limits import MAX_LENGTH
from twotower.tables.names import quote

DOUBLED = r'"(?:[^"]|"")*"'
"""A quoted value as in RFC 4180."""
BACKSLASH = r'"(?:[^"\\]|""|\\[\s\S])*"'
"""A quoted value as Spark and MySQL write it."""
ALWAYS_QUOTED = (",", ";")
"""Files with another separator often know no quoting, so a quote there may be just text."""
SAMPLE_BLOCKS = 16


class QuoteError(InputError):
    def __init__(self, path: str, block: Block) -> None:
        self.line = block.line
        super().__init__(
            f"{path}, line {block.line}: a quote opens a value and does not close it at the "
            f"value's end or within {MAX_LENGTH:,} characters: "
            f"{quote(block.text.splitlines()[0])}.\n"
            "Put the whole value in quotes, and double each quote inside it."
        )


def find_quoting(part: Part, source: Source, header: Header) -> tuple[str | None, Iterator[Block]]:
    """The first way of quoting that fits the file, or None, and the file in blocks of whole rows.

    A file with an escaped quote can fit both ways only if quotes also stand in unquoted values,
    as in `12" pizza`. So both are first tried without allowing that.
    """
    delimiter, errors = re.escape(header.delimiter), []
    no_quotes, inner_quotes = f'[^"{delimiter}\n]*', f'(?:[^" {delimiter}\n][^{delimiter}\n]*)?'

    def blocks(value: str) -> Iterator[Block]:
        rows = _whole_rows(part, source, header, f"^(?:(?:{value}{delimiter})*{value}\n)*")
        return islice(rows, SAMPLE_BLOCKS if part.max_rows else None)

    padding = "" if header.delimiter == " " else " *"
    for unquoted in (no_quotes, inner_quotes):
        for quoted in (DOUBLED, BACKSLASH):
            value = f"{padding}(?:{quoted} *|{unquoted})"
            try:
                for _ in blocks(value):
                    pass
                return quoted, blocks(value)
            except QuoteError as error:
                errors.append(error)
    if header.separator in ALWAYS_QUOTED:
        raise max(errors, key=lambda error: error.line)  # the way that got furthest was meant
    return None, blocks(f"[^{delimiter}\n]*")


def _whole_rows(part: Part, source: Source, header: Header, grammar: str) -> Iterator[Block]:
    """What follows a block's last whole row may be the start of one, and joins the next block."""
    rest = Block(header.skip + 1, "")
    for block in read_blocks(part, source, header.skip):
        text = rest.text + block.text.replace(header.separator, header.delimiter)
        left = substitute(text, grammar, "") if '"' in text else ""
        rows = Block(rest.line, text[: len(text) - len(left)])
        rest = Block(rows.line + rows.text.count("\n"), left)
        if len(left) > MAX_LENGTH:
            break
        yield rows
    if rest.text:
        written = rest.text.replace(header.delimiter, header.separator)
        raise QuoteError(part.path, Block(rest.line, written))


def substitute(text: str, pattern: str, replacement: str) -> str:
    """As re.sub, in RE2, whose time is linear in the text."""
    return str(pc.replace_substring_regex(pa.scalar(text), pattern, replacement).as_py())
