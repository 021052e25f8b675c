"""Delimited files as cells, before any column has a type."""

import bz2
import csv
import gzip
import io

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.tables.reading import refusal, save
from twotower.config.inputs import Catalog
from twotower.tables.batch import Part
from twotower.tables.formats import read_batches, text

WANTED = ["item_id", "title", "price"]
ROWS = [("007", 'Café "Noir", 12" wide', "1.5"), ("7", "It's a mug", "")]
HEAD, ONE, TWO = "item_id,title,price\n", '007,"Café ""Noir"", 12"" wide",1.5\n', "7,It's a mug,\n"
CLEAN = HEAD + ONE + TWO
BARE = '007{0}Café "Noir", 12" wide{0}1.5\n7{0}It\'s a mug{0}\n'


def parsed(folder, content, name="items.csv", wanted=WANTED, **options):
    """Each row's cells and its line."""
    path, rows = str(save(folder / name, content)), []
    for batch in read_batches(Part(path, 0), Catalog(path=path, **options), wanted):
        values = zip(*(batch.columns[name].to_pylist() for name in wanted), strict=True)
        rows += zip(values, batch.lines, strict=True)
    return rows


def cells(*args, **options):
    return [values for values, _ in parsed(*args, **options)]


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": f"\n{HEAD}\n{ONE}   \n,,\n{TWO},\n\n",
    "title": f"Items, all shops\nitem_id,any\n\n{CLEAN}",
    "Excel's hint": "sep=;\nitem_id;title;price\n" + BARE.format(";"),
    "tabs": "item_id\ttitle\tprice\n" + BARE.format("\t"),
    "bars": "item_id|title|price\n" + BARE.format("|"),
    "two colons": "item_id::title::price\n" + BARE.format("::"),
    "header in words": " Item ID ,TITLE,Price\n" + ONE + TWO,
    "spaces": HEAD + ' 007 , "Café ""Noir"", 12"" wide" , 1.5\n7, It\'s a mug, ""\n',
    "backslashes": HEAD + ONE.replace('""', '\\"') + TWO,
    "reordered": 'price,x,title,item_id\n1.5,,"Café ""Noir"", 12"" wide",007\n,,It\'s a mug,7\n',
    "rows end in a separator": HEAD + (ONE + TWO).replace("\n", ",\n"),
    "header ends in a separator": HEAD.replace("\n", ",\n") + ONE + TWO,
    "line breaks in the header": 'Items\n"Item\nID",title,"price\n"\n' + ONE + TWO,
    "two files joined": HEAD + ONE + HEAD + TWO,
    "a second file with no rows": CLEAN + HEAD,
    "totals in a short row": CLEAN + "Total,1.5\n\n",
    "several spaces before a quote": HEAD + ONE.replace(',"', ',   "') + TWO,
    "totals": CLEAN + "Total,,1.5\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_reads_like_the_clean_file(tmp_path, form):
    assert cells(tmp_path, SAVED[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (gzip.compress(CLEAN.encode()), {"name": "items.CSV.GZ"}),
        (bz2.compress(CLEAN.encode()), {"name": "items.csv.bz2"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (BARE.format("::"), {"columns": WANTED}),
        (BARE.format("~|~"), {"columns": WANTED, "separator": "~|~"}),
        (f"\nItem ID,TITLE,Price\n{ONE}Item ID,TITLE,Price\n{TWO}", {"columns": WANTED}),
    ],
    ids=["gzip", "bz2", "cp1252", "utf-16", "no header", "separator", "columns and a header"],
)
def test_compression_encoding_and_names(tmp_path, content, options):
    assert cells(tmp_path, content, **options) == ROWS


def test_decimal_commas_in_every_row_are_not_the_separator(tmp_path):
    rows = cells(tmp_path, "1;a;1,5\n2;b;2,5\n", columns=WANTED)
    assert rows == [("1", "a", "1,5"), ("2", "b", "2,5")]


def test_a_tab_separated_file_may_know_no_quoting(tmp_path):
    content = 'item_id\ttitle\tprice\n1\t"Weird Al" live\t2\n2\t"open\t3\n3\tx\t4\n'
    assert [row[1] for row in cells(tmp_path, content)] == ['"Weird Al" live', '"open', "x"]


@pytest.mark.parametrize("block", [32, 1 << 20])
@pytest.mark.parametrize(
    ("separator", "odd", "meant"),
    [
        ("\t", '"Big" box', '"Big" box'),
        ("|", '"open', '"open'),
        ("::", '"12" pizza"', '"12" pizza"'),
        (",", r'"say \"hi\" \\ C:\dir"', r'say "hi" \ C:\dir'),
        ("\t", '"12\\" and\nwide"', '12" and\nwide'),
    ],
)
def test_one_odd_value_changes_no_other(tmp_path, monkeypatch, separator, odd, meant, block):
    monkeypatch.setattr(text, "BLOCK", block)
    written, read = [r"A\1", '"a ""b"" c"', r'"C:\d"'], (r"A\1", 'a "b" c', r"C:\d")
    rows = [WANTED, written, ["2", odd, "3"], written, written]
    content = "".join(separator.join(row) + "\n" for row in rows)
    assert cells(tmp_path, content) == [read, ("2", meant, "3"), read, read]


def test_a_space_between_a_separator_and_a_quote_inside_a_value_stays(tmp_path):
    content = 'item_id;title;price\n1;"a; """;"b"" ;c"\n'
    assert cells(tmp_path, content) == [("1", 'a; "', 'b" ;c')]


def test_a_stray_quote_beside_a_quoted_line_break_is_not_misread(tmp_path):
    content = 'item_id\ttitle\tprice\n1\t"Big" box\t2\n2\t"a\nb"\t3\n'
    assert "line 3: expected 3 fields and found 2" in refusal(parsed, tmp_path, content)


def test_a_stray_quote_beside_a_quoted_separator_is_not_misread(tmp_path):
    content = 'item_id\ttitle\tprice\n1\t"Big" box\t2\n2\t"a\tb"\t3\n'
    assert "line 3: expected 3 fields and found 4" in refusal(parsed, tmp_path, content)


def test_lines_are_counted_from_a_header_of_two(tmp_path):
    rows = parsed(tmp_path, '"unit\nprice";item_id\n1,5;a\n', wanted=["item_id", "unit price"])
    assert rows == [(("a", "1,5"), 3)]


def test_an_item_may_be_called_total(tmp_path):
    assert cells(tmp_path, CLEAN + "Total,Toothpaste,\n")[-1] == ("Total", "Toothpaste", "")


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        (CLEAN.encode("cp1252"), ["line 2", "0xE9", "`encoding`"]),
        (CLEAN.encode("utf-16"), ["line 1", "`encoding`"]),
        ((HEAD + TWO * 99).encode() + b"8,\xff,\n", ["line 101", "`encoding`"]),
        (HEAD + TWO + '8,x,"1\n9,y,2\n', ["line 3", "does not close"]),
        (HEAD + '8,"x,1\n' + ONE, ["line 2", "does not close"]),
        (HEAD + '1,"a \\"b\\"",2\n"A\\\\1",c,3\n', ["line 3", "two backslashes"]),
        ('item_id|title|price\n1|"open|2\n2|x|3\n3|12"|4\n', ["line 2", "ends on line 4"]),
        ("sku,title,price\n1,a,2\n", ['no column "item_id"', '"sku", "title", "price"']),
        ("item_id,Title,TITLE,price\n1,a,b,2\n", ['"Title" and "TITLE"']),
        ("\n \n", ["empty"]),
        (b"PK\x03\x04...", ["spreadsheet"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, content, parts):
    message = refusal(parsed, tmp_path, content)
    assert all(part in message for part in ["items.csv", *parts]), message


def test_a_cut_off_archive_and_a_wrong_count_of_names_are_refused(tmp_path):
    cut = gzip.compress((HEAD + TWO * 999).encode())[:-12]
    assert "cannot be read" in refusal(parsed, tmp_path, cut, "items.csv.gz")
    assert "`columns` has 3 names" in refusal(parsed, tmp_path, "1,2\n3,4\n", columns=WANTED)


@pytest.mark.parametrize(("row", "found"), [("2,a,b,3", 4), ("3,c", 2), ("2,Hello, world,", 4)])
def test_a_ragged_row_is_refused_at_its_line(tmp_path, row, found):
    message = refusal(parsed, tmp_path, f'{HEAD}1,"two\nlines",3\n\n  \n{row}\n4,d,5\n')
    assert f'line 6: expected 3 fields and found {found}: "{row}"' in message


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("2,Hello, world,\n1,a,3\n", 2),
        ("1,a,3,\n2,Hello, world,,\n", 3),
        ("1,a,3,\n2,Hello, world,4\n", 3),
    ],
)
def test_an_empty_last_field_is_allowed_only_if_every_row_has_it(tmp_path, rows, line):
    assert f"line {line}: expected" in refusal(parsed, tmp_path, HEAD + rows)


def test_an_escaped_quote_is_not_taken_for_a_doubled_one(tmp_path):
    content = HEAD + '1,"TV 12\\"",2\n2,",c",3\n'
    assert cells(tmp_path, content) == [("1", 'TV 12"', "2"), ("2", ",c", "3")]


VALUE = st.text(alphabet="ab ,;\t\n\"'\\é", max_size=8).map(str.strip)


@given(
    st.lists(st.tuples(VALUE, VALUE), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([128, 1 << 20]),
)
def test_whatever_python_writes_comes_back(tmp_path_factory, pairs, separator, quoting, block):
    rows = [(str(i), *pair) for i, pair in enumerate(pairs)]
    out, lines = io.StringIO(), []
    writer = csv.writer(out, delimiter=separator, quoting=quoting)
    writer.writerow(WANTED)
    for row in rows:
        lines.append(out.getvalue().count("\n") + 1)
        writer.writerow(row)
        first, *others = separator.join(row).split("\n")
        # This would also read as several rows with stray quotes, and is refused.
        is_two = others and first.count(separator) == others[-1].count(separator) == 2
        assume(separator in ",;" or not is_two)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        found = parsed(tmp_path_factory.getbasetemp() / "python", out.getvalue())
    assert [row[0] for row in found] == rows
    assert [row[1] for row in found] == lines


@given(st.lists(st.tuples(VALUE, VALUE), min_size=1, max_size=6))
def test_whatever_spark_writes_comes_back(tmp_path_factory, pairs):
    def written(value):
        needs_quotes = any(mark in value for mark in ',"\n')
        assume(needs_quotes or "\\\\" not in value)  # MySQL would mean one backslash by it
        return (
            '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"' if needs_quotes else value
        )

    rows = [("0", 'TV 12"', ""), *(("1", *pair) for pair in pairs)]
    content = HEAD + "".join(",".join(map(written, row)) + "\n" for row in rows)
    assert cells(tmp_path_factory.getbasetemp() / "spark", content) == rows
