"""Spark expressions that read a column as ids, text, labels, numbers, booleans or vectors."""

from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables import spelling
from twotower.tables.names import quote
from twotower.tables.spelling import PADDING, POINT_ZERO, anchored

# Most values need no cleaning, and one match that says so is many times faster than the cleaning.
_BARE = rf"^(?![\[{PADDING}])%s+(?<![{PADDING}])\z"
CLEAN_LABEL = r"^(?!(?i:true|false)\z)" + _BARE % "[^.|]"
CLEAN_TEXT = _BARE % "[^\u00a0]"
STRINGS = T.ArrayType(T.StringType())


@dataclass(frozen=True)
class Cells:
    """One column as it is stored, and what its values look like."""

    name: str
    column: Column
    type: T.DataType
    source: Source
    seen: spelling.Seen
    decimal: str | None

    @property
    def is_number(self) -> bool:
        return isinstance(self.type, T.NumericType)

    @property
    def is_list(self) -> bool:
        return isinstance(self.type, T.ArrayType)

    @property
    def text(self) -> Column:
        return as_text(self.column, self.type)

    @property
    def is_given(self) -> Column:
        """Where text cannot be meant, NA and NULL say that the value is missing."""
        return F.coalesce(~self.text.rlike(anchored(spelling.MISSING)), F.lit(False))


@dataclass(frozen=True)
class Reading:
    """A column's values in the type that was asked for."""

    cells: Cells
    value: Column
    bad: Column | None = None
    """True in the rows that cannot be read."""
    advice: str = ""
    """Follows the place and the value in the message."""


def as_string(column: Column, kind: T.DataType) -> Column:
    """The value as a text file would hold it."""
    if isinstance(kind, T.ArrayType | T.StructType | T.MapType):
        return F.to_json(column)
    if isinstance(kind, T.TimestampType):
        return F.concat(column.cast("string"), F.lit("Z"))
    if isinstance(kind, T.FloatType | T.DoubleType):
        return F.when(~F.isnan(column), column.cast("string"))
    return column.cast("string")


def as_text(column: Column, kind: T.DataType) -> Column:
    """Trimmed, and null if blank."""
    text = as_string(column, kind)
    if isinstance(kind, T.StringType | T.BinaryType):
        return F.nullif(F.btrim(text, F.lit(PADDING)), F.lit(""))
    return text


def _unless_clean(column: Column, kind: T.DataType, clean: str, cleaned: Column) -> Column:
    if not isinstance(kind, T.StringType):
        return cleaned
    return F.when(column.rlike(clean), column).otherwise(cleaned)


def label(column: Column, kind: T.DataType) -> Column:
    """Text in which 5, 5.0 and "5" are one, and "05" is another."""
    text = as_text(column, kind)
    if isinstance(kind, T.IntegralType):
        return text
    # Java writes a double from ten million up as 1.0E7.
    is_large = text.rlike(r"^-?\d\.\d+E(\d|1[0-5])$")
    full = F.when(is_large, text.try_cast("decimal(38,9)").cast("string")).otherwise(text)
    whole = F.regexp_replace(full, POINT_ZERO, "$1")
    return F.when(column.cast("string").contains("."), whole).otherwise(text)


def ids(cells: Cells) -> Reading:
    if isinstance(cells.type, T.ArrayType | T.StructType | T.MapType):
        raise InputError(
            f"{cells.source.name}: column {quote(cells.name)} holds {cells.type.simpleString()}.\n"
            "An id is one piece of text or one number."
        )
    value = _unless_clean(cells.column, cells.type, CLEAN_LABEL, label(cells.column, cells.type))
    if isinstance(cells.type, T.IntegralType):
        return Reading(cells, value)
    raw = cells.column.cast("string")
    if isinstance(cells.type, T.BinaryType):
        advice = "is not text.\nSave the ids as text, in hexadecimal if need be."
        return Reading(cells, value, ~F.is_valid_utf8(raw), advice)
    rounded = raw.contains(".") & raw.rlike(r"^ *\d\.\d+([eE]\+\d+|E(1[6-9]|[2-9]\d)) *$")
    if isinstance(cells.type, T.FloatType):
        rounded = ~F.isnan(cells.column) & (F.abs(cells.column) >= 2**24)
    advice = "is an id that was saved as a number and lost digits.\nExport the column as text."
    return Reading(cells, value, rounded, advice)


def category(cells: Cells) -> Reading:
    return Reading(cells, _category(cells.column, cells.type))


def _category(column: Column, kind: T.DataType) -> Column:
    lower = F.lower(as_text(column, kind))
    cleaned = F.when(lower.isin("true", "false"), lower).otherwise(label(column, kind))
    return _unless_clean(column, kind, CLEAN_LABEL, cleaned)


def elements(cells: Cells) -> Column:
    """A list as it is stored, written in JSON or by Python, or joined by |."""
    if cells.is_list:
        return cells.column.cast(STRINGS)
    written = F.when(cells.text.startswith("["), F.from_json(cells.text, STRINGS))
    return F.coalesce(written, F.split(cells.text, r"\s*\|\s*"))


def categories(cells: Cells) -> Reading:
    labels = F.transform(elements(cells), lambda element: _category(element, T.StringType()))
    present = F.nullif(F.array_compact(labels), F.array().cast(STRINGS))
    if isinstance(cells.type, T.StringType):
        present = F.when(cells.column.rlike(CLEAN_LABEL), F.array(cells.column)).otherwise(present)
    return Reading(cells, present)


def prose(cells: Cells) -> Reading:
    """Free text. A list, such as a product's bullet points, is joined."""
    text = F.nullif(F.array_join(elements(cells), " "), F.lit(""))
    if not cells.is_list:
        text = F.when(cells.text.rlike(r'(?s)^\[(".*")?\]$'), text).otherwise(cells.text)
    text = F.replace(text, F.lit("\u00a0"), F.lit(" "))
    return Reading(cells, _unless_clean(cells.column, cells.type, CLEAN_TEXT, text))


def numbers(cells: Cells) -> Reading:
    if cells.is_number or isinstance(cells.type, T.BooleanType):
        stored = cells.column.cast("double")
        if isinstance(cells.type, T.FloatType):
            stored = cells.text.cast("double")  # 19.99, and not 19.989999771
        value = F.when(F.abs(stored) < float("inf"), stored)
        return Reading(cells, value, F.abs(stored) == float("inf"), "is not a finite number.")
    mark = cells.decimal
    swap = (",.", ".") if mark == "," else (",", "")  # the marks that have no partner are deleted
    number = F.translate(cells.text, swap[0] + spelling.GAPS, swap[1]).try_cast("double")
    is_number = cells.text.rlike(anchored(spelling.number_pattern(mark)))
    value = F.when(is_number & (F.abs(number) < float("inf")), number)
    section = cells.source.section
    if mark is None:
        advice = f'may have a decimal mark or thousands.\nSet decimal = "," or "." in {section}.'
    else:
        advice = (
            f"is not a number such as 1234{mark}5.\nCorrect it or leave the cell empty. "
            f"If the decimal mark is another, set `decimal` in {section}."
        )
    return Reading(cells, value, cells.is_given & value.isNull(), advice)


def booleans(cells: Cells) -> Reading:
    if isinstance(cells.type, T.BooleanType):
        return Reading(cells, cells.column)
    value = F.when(cells.text.rlike(anchored(rf"{spelling.TRUE}|1(\.0+)?")), True)
    value = value.when(cells.text.rlike(anchored(rf"{spelling.FALSE}|0(\.0+)?")), False)
    advice = "is neither true nor false.\nWrite true or false, yes or no, or 1 or 0."
    return Reading(cells, value, cells.is_given & value.isNull(), advice)


def vectors(cells: Cells) -> Reading:
    parts = cells.column
    if not cells.is_list:
        bare = F.nullif(F.btrim(cells.text, F.lit("[]{}() \n")), F.lit(""))
        parts = F.split(F.when(cells.is_given, bare), r"\s*[,;|]\s*|\s+")
    value = F.when(F.size(parts) > 0, parts.try_cast("array<float>"))
    bad = F.exists(value, lambda x: x.isNull() | ~(F.abs(x) < float("inf")))
    advice = "is not a list of finite numbers.\nCorrect it or leave the cell empty."
    return Reading(cells, value, bad, advice)
