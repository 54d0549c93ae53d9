import gzip

import pytest

from suites.inputs.traces import TraceError
from tests.traces.helpers import contents, read

HEADER = "userId,movieId,rating\n"
BODY = "7,30,4.5\n7,2,3\n9,30,1\n7,1100,2.5\n"
CLEAN = HEADER + BODY
EXPECTED = ([30, 2, 1100, 30], [0, 3, 4], [4.5, 3, 2.5, 1])
BY_NAME = {"index_column": "movieId", "bag_column": "userId", "weight_column": "rating"}
BY_NUMBER = {"index_column": "1", "bag_column": "0", "weight_column": "2"}

SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "colons": CLEAN.replace(",", "::"),
    "aligned": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": 'Ratings, "final" export; 2024\n\n' + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "latin-1 title": ("Évaluations\n" + CLEAN).encode("latin-1"),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comment header": "# Nodes: 3 Edges: 4\n# " + CLEAN.replace(",", "\t"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "blank rows of full width": CLEAN.replace("\n", '\n , ,\n"","",""\n'),
    "comments of full width": CLEAN.replace("9,30", "# 9,5,1\n9,30"),
    "upper case": CLEAN.upper(),
    "floats": CLEAN.replace(",30,", ",30.0,", 1).replace("7,2", "7.0,2.000e+00"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "quoted commas": "".join(f'{line},"a, ""b"""\n' for line in CLEAN.split()),
    "quoted line breaks": HEADER.replace("\n", ",note\n") + BODY.replace("\n", ', "a\nb"\n'),
    "export details": "Exported:,today,\nBy:,me,\n" + CLEAN,
    "group names": "Who,,What\n" + CLEAN,
    "no final newline": CLEAN.strip(),
}


@pytest.mark.parametrize("columns", [BY_NAME, BY_NUMBER], ids=["names", "numbers"])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_lookups(save, form, columns):
    assert contents(read(save(SAVED[form]), **columns)) == EXPECTED


@pytest.mark.parametrize("form", ["clean", "blank rows", "quoted commas", "quoted line breaks"])
def test_rows_and_line_numbers_survive_the_ends_of_blocks(save, monkeypatch, form):
    monkeypatch.setattr("suites.inputs.traces.text._BLOCK", 45)
    header, marker, body = SAVED[form].partition("7,30")
    text = header + (marker + body) * 20
    assert len(read(save(text), **BY_NAME).indices) == 80
    with pytest.raises(TraceError, match=f"line {text.count(chr(10)) + 1} has 2 columns"):
        read(save(text + "9,4\n"), **BY_NAME)


@pytest.mark.parametrize("title", ["", "Ratings\n", "Ratings\t\t\n\t\t\n"])
def test_no_header(save, title):
    assert contents(read(save(title + BODY.replace(",", "\t"), "u.data"), **BY_NUMBER)) == EXPECTED


def test_gzip(save):
    packed = gzip.compress(CLEAN.encode())
    assert contents(read(save(packed, "a.csv.gz"), **BY_NAME)) == EXPECTED
    with pytest.raises(TraceError, match="truncated"):
        read(save(packed[:-12], "a.csv.gz"), **BY_NAME)


@pytest.mark.parametrize(
    "text", ["5\n0\n5\n", "token\n5\n0\n5\n", "token,\n5,\n0,\n5,\n", "Ids\n\nC20\n5\n0\n5\n"]
)
def test_one_column_needs_no_flag(save, text):
    assert contents(read(save(text))) == ([5, 0, 5], None, None)


def test_summary(save):
    assert read(save(CLEAN), **BY_NAME).summary() == (
        "Read trace.csv: 4 weighted lookups, 2 bags, 3 distinct rows of 1,101, "
        "hottest share 50.0% (column 'movieId', data from line 2)"
    )


def test_criteo_hashes_ignore_case_and_skip_empty_cells(save):
    path = save("0\t\t68fd1e64\n1\t3\t\n0\t-1\t68FD1E64\n0\t2\t00e12345\n1\t\t00000000\n", "day_0")
    trace = read(path, index_column="2", remap=True)
    assert trace.indices.tolist() == [2, 2, 1, 0]
    assert "empty ids left out: 1" in trace.summary()
    with pytest.raises(TraceError, match=r"line 1: id '68fd1e64' .* --remap"):
        read(path, index_column="2")


def test_remap_keeps_order_and_every_digit(save):
    path = save(f"{2**70 + 1}\n5\n{2**70}\n5.0\n")
    assert read(path, remap=True).indices.tolist() == [2, 0, 1, 0]
    with pytest.raises(TraceError, match="64 bits"):
        read(path)


def test_names_as_ids(save):
    trace = read(save("tag\n#b\ncafé\ncafe\u0301\n#B\n"), index_column="tag", remap=True)
    assert trace.indices.tolist() == [1, 2, 2, 0]
    assert "letter case tells id '#b' from '#B'" in trace.summary()


def test_a_bag_without_ids_stays_as_an_empty_bag(save):
    assert contents(read(save(HEADER + "1,4,1\n2,,\n3,5,2\n"), **BY_NAME)) == ([4, 5], [0, 1, 1, 2], [1, 2])


def test_a_line_break_in_the_first_row(save):
    assert read(save('1,"a\nb"\n2,c\n3,d\n'), index_column="0").indices.tolist() == [1, 2, 3]


@pytest.mark.parametrize("remap", [False, True])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("9,4.5,1\n", "id '4.5' is fractional"),
        ('9,"1,000",1\n', "thousands separator"),
        ("9,1.23457E+15,1\n", "lost digits"),
        ("9,#DIV/0!,1\n", "not a number"),
        ("Total,1162,11\n", "bag 'Total'"),
        (",4,1\n", "bag is missing"),
        ("9,4,\n", "weight is missing"),
        ("9,4,1e99\n", "not a finite"),
        ('9,4,"1,500"\n', "decimal comma or a thousands separator"),
        ("9,4", "truncated"),
        ('9,4,"1', "truncated"),
        ("9,4,1,5\n", "4 columns, not 3"),
        ("9,4,1\0\n", "NUL"),
    ],
)
def test_a_bad_row_is_named(save, row, message, remap):
    with pytest.raises(TraceError, match=f"trace.csv: line 6.*{message}"):
        read(save(CLEAN + row), remap=remap, **BY_NAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--index-column: 0 'userId', 1 'movieId', 2 'rating'"),
        ({"index_column": "item"}, "'item' is not in the file, which has 0 'userId'"),
        ({"index_column": "3"}, "'3' is not in the file"),
        ({"index_column": "1", "table": "2"}, "--table does not apply"),
        ({"index_column": "1", "rows": 1100}, "line 5: id 1100 is outside 1,100 rows; use --rows 1101"),
    ],
)
def test_a_bad_flag_is_named(save, options, message):
    with pytest.raises(TraceError, match=message):
        read(save(CLEAN), **options)


def test_reading_stops_at_what_the_run_needs(save):
    trace = read(save(HEADER + BODY * 100 + "never reached\n"), lookups=3, **BY_NAME)
    assert contents(trace) == ([30, 2, 30], [0, 2, 3], [4.5, 3, 1])
    assert "only this much" in trace.summary()
