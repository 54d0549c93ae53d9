"""Bags in text, rows that might be titles, and whether an error's advice leads to the right reading."""

import re
import shlex

import pytest

from suites.inputs import custom
from suites.inputs.traces import TraceError
from suites.model.errors import UsageError
from tests.suite.helpers import config
from tests.traces.helpers import bags, read

BAGS = [[4, 1, 7], [1], [], [9, 4]]


def lines(template, between=" "):
    return "".join(template.format(20 + n, between.join(map(str, b))) + "\n" for n, b in enumerate(BAGS))


@pytest.mark.parametrize("header", ["", "user items\n", "# users, then items\n", "Training set\n\n"])
@pytest.mark.parametrize("separator", [" ", "\t", ",", ", ", ";", "   "])
@pytest.mark.parametrize("key", ["{}", "u{}"])
def test_a_line_is_a_bag(save, header, separator, key):
    text = header.replace("user ", "user" + separator) + lines(key + separator + "{}", separator)
    assert bags(read(save(text), index_column="1:")) == BAGS


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("u,a,b,c\n1,4,1,7\n2,1,,\n3,,,\n4,9,4,\n", "a:", BAGS),
        ("4 1\n7 1\n", "0:", [[4, 1], [7, 1]]),
        ("4,1,7", "0:", [[4, 1, 7]]),
        ("1: 4 1\n2: 7\n", "1:", [[4, 1], [7]]),
        ("u1\nu2 4 1\nu3 7\n", "1:", [[], [4, 1], [7]]),
        (",0,1\n0,4,1\n1,7,1\n", "1:", [[4, 1], [7, 1]]),
    ],
)
def test_other_lines_of_bags(save, text, column, expected):
    assert bags(read(save(text), index_column=column)) == expected


def test_baskets_of_names(save):
    path = save("rye bread,tea,jam\ntea\njam,rye bread\n")
    assert bags(read(path, index_column="0:", remap=True)) == [[1, 2, 0], [2], [0, 1]]


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    ("template", "between", "separator"),
    [
        *[("{}\t{}", " ", " "), ("{}\t{}", ",", ","), ("{},{}", "|", "|"), ("{},{}", ";", ";")],
        *[('{},"{}"', ",", ","), ('{},"[{}]"', ", ", ","), ("{},[ {}]", "  ", " "), ("{} {}", "^", "^")],
    ],
)
def test_a_cell_is_a_bag(save, header, template, between, separator):
    text = template.format("user", "items").replace("[", "").replace("]", "") + "\n" if header else ""
    text += lines(template, between).replace("22 \n", '22 ""\n')
    assert bags(read(save(text), index_column="1", list_separator=separator)) == BAGS


def test_lists_of_weights_and_a_cut_bag(save):
    path = save("ids,w\n4|1,0.5|2\n7|1,3|4\n")
    trace = read(path, lookups=3, index_column="ids", weight_column="w", list_separator="|")
    assert (bags(trace), trace.weights.tolist()) == ([[4, 1], [7]], [0.5, 2, 3])


def following_advice(path, *flags):
    """What is read once the first flag of each error has been added."""
    for _ in range(3):
        try:
            return custom.workloads(config(f"--trace={path}", *flags), print)[0].trace
        except UsageError as error:
            advice = re.search(r"(?:use|add) (--remap|--\S+ (?:'.*?'|[^\s;]+))", str(error))
            flags = [*flags, *shlex.split(advice[1])]
    pytest.fail(f"still refused with {flags}")


@pytest.mark.parametrize(
    ("text", "flags", "ids", "starts"),
    [
        (lines("{} {}"), [], [4, 1, 7, 1, 9, 4], [0, 3, 4, 4]),
        (lines("{} {}"), ["--index-column=1"], [4, 1, 7, 1, 9, 4], [0, 3, 4, 4]),
        ("4 1 7\n4\n9 4\n", [], [4, 1, 7, 4, 9, 4], [0, 3, 4]),
        ("u,i\n1,4\n2,4 1\n", ["--index-column=i"], [4, 4, 1], [0, 1]),
        ("u,i\n1,4\n2,4|1\n", ["--index-column=i", "--remap"], [1, 1, 0], [0, 1]),
        ("u\ti\n1\t4\n2\t4,1\n", ["--index-column=i"], [4, 4, 1], [0, 1]),
        ('u,i\n1,[4]\n2,"[4, 1]"\n', ["--index-column=i"], [4, 4, 1], [0, 1]),
        ("u,i\n1,[4]\n2,[4 1]\n", ["--index-column=i"], [4, 4, 1], [0, 1]),
        ("u,i\n1,N4\n2,N4 N1\n", ["--index-column=i"], [1, 1, 0], [0, 1]),
        ("u,i\n1,War\n2,War|Noir\n", ["--index-column=i"], [1, 1, 0], [0, 1]),
        ("1\t4,1,7\n2\t4\n", ["--index-column=1:"], [4, 1, 7, 4], [0, 3]),
        ("c\n-1\n7\n-1\n", [], [0, 1, 0], None),
        ("sku\nfig\nplum\n5\n6\n7\n", ["--remap"], [3, 4, 0, 1, 2], None),
    ],
)
def test_advice_leads_to_the_right_reading(save, text, flags, ids, starts):
    trace = following_advice(save(text), *flags)
    assert trace.indices.tolist() == ids
    assert (None if trace.offsets is None else trace.offsets.tolist()) == starts


@pytest.mark.parametrize(
    ("text", "column", "lookups", "empty"),
    [
        ("sku\nX1\nY2\n5\n6\n7\n", None, 5, 0),
        ("X1\nY2\n7\n8\n9\n", None, 5, 0),
        ("X1,\nY2,\n7,\n8,\n9,\n", "0", 5, 0),
        ("item_id\nrye bread\nplum jam\n", None, 2, 0),
        ("ann,5\n\nbo,6\ncy,7\n", "1", 3, 0),
        ("rye bread\nplum jam\ntea\noat cake\nrye bread\n", "0", 5, 0),
        ("item\nA1\nB2\nC3\n101\n102\n103\n104\n105\n", None, 8, 0),
        ("C1\nA2\nB3\n", None, 3, 0),
        ("who,what\nu1,X1\nu2,Y2\nu3,5\nu4,6\nu5,7\n", "1", 5, 0),
        ("who,what\nann,\nbo,5\ncy,6\n", "1", 2, 1),
        ("who,what\nu1,X1\nu2,Y2\n", "1", 2, 0),
        (",0\n0,5\n1,6\n", "1", 2, 0),
    ],
)
def test_no_row_of_data_is_taken_for_a_title(save, text, column, lookups, empty):
    trace = read(save(text), index_column=column, remap=True)
    assert len(trace.indices) == lookups
    assert (f"empty ids left out: {empty}" in trace.notes) == bool(empty)


@pytest.mark.parametrize("remap", [False, True])
@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("token\n#DIV/0!\n7\n8\n", None, "line 2: .* spreadsheet's error"),
        ("#REF!\n7\n#REF!\n8\n", None, "line 1: .* spreadsheet's error"),
        ("token\noops\n7\n8\n", None, "line 2 .* may be data or a heading"),
        ("1 3:0.5 9:1\n-1 2:1\n", None, "libsvm"),
        ("2 9 4\n0,1 3:0.5 9:1\n2 2:1\n", "1:", "libsvm"),
        ("u,i\n1,3:0.5 4:1\n2,5:1\n", "i", "line 2: .*libsvm"),
        ("1 qid:4 1:0.5 2:1 # doc\n", "2", "libsvm"),
    ],
)
def test_refused_with_the_line_or_by_name(save, text, column, message, remap):
    with pytest.raises(TraceError, match=message):
        read(save(text), index_column=column, remap=remap)


def test_a_bad_id_in_a_bag_has_its_line(save):
    with pytest.raises(TraceError, match="line 4: id -3 is negative"):
        read(save("1 4 5\n2\n\n3 -3 6\n"), index_column="1:")


@pytest.mark.parametrize(
    ("text", "options", "line", "if_data", "if_not"),
    [
        ("sku\nfig\nplum\n5\n6\n7\n", {}, 2, 5, 3),
        ("user\nann\nbo\n", {}, 1, 3, 2),
        ("Sales\nwho\nA1\nB2\n", {}, 2, 3, 2),
        ("C1\n5\n6\nA7\n", {}, 1, 4, 3),
        ("C1\n5\n5\n", {}, 1, 3, 2),
        ("name\nrye bread\nplum jam\n", {}, 1, 3, 2),
        ("ann\nbo 4 1\ncy 7\n", {"index_column": "1:"}, 1, 3, 3),
        ("ann,\nbo,5\ncy,6\n", {"index_column": "0"}, 1, 3, 2),
        ("item,price\nname,EUR\nfig,2\nplum,3\n", {"index_column": "0"}, 2, 3, 2),
        ("item,price\nname,EUR\nfig,2\nplum,3\n", {"index_column": "item"}, 2, 3, 2),
        ("Sales,\nfig,2\nplum,3\n", {"index_column": "0"}, 1, 3, 2),
    ],
)
def test_a_row_in_doubt_is_named_with_a_flag_for_each_reading(save, text, options, line, if_data, if_not):
    path = save(text)
    with pytest.raises(TraceError, match=f"line {line} .* may be data or a heading") as refusal:
        read(path, remap=True, **options)
    starts = map(int, re.findall(r"--data-from (\d+)", str(refusal.value))[:2])
    assert [len(read(path, remap=True, data_from=n, **options).indices) for n in starts] == [if_data, if_not]


def test_a_padded_title_is_no_empty_bag(save):
    path = save("Sales,\nann,2\nbo,3\n")
    with pytest.raises(TraceError, match="if not, use --data-from 2"):
        read(path, index_column="1", bag_column="0")
    assert bags(read(path, index_column="1", bag_column="0", data_from=2)) == [[2], [3]]
    assert bags(read(save("Sales,,\n1,2,7\n4,3,8\n"), index_column="1", bag_column="2")) == [[2], [3]]


def test_taking_counts_for_data_leads_back_to_the_right_line(save):
    trace = following_advice(save("4\n0 1\n1 2\n2 0\n0 2\n"), "--index-column=1")
    assert trace.indices.tolist() == [1, 2, 0, 2]


def test_a_name_may_hold_a_colon(save):
    path = save("user:token\titems:token_seq\n" + lines("{}\t{}"), "shop.inter")
    assert bags(read(path, index_column="items:token_seq", list_separator=" ")) == BAGS


def test_minus_one_is_a_category(save):
    path = save("click,C20\n0,-1\n1,907\n0,-1\n0,42\n")
    assert read(path, index_column="C20", remap=True).indices.tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a.csv", "1\n2\n", "past the file's end"), ("a.json", "[1, 2]", "does not apply")],
)
def test_a_first_line_that_cannot_be(save, name, text, message):
    with pytest.raises(TraceError, match=f"--data-from .*{message}"):
        read(save(text, name), data_from=3)
