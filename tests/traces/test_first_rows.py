"""Counts, numbered columns and other first rows that may be data: each is read rightly or asked about."""

import random
import re

import pytest

from suites.inputs.traces import TraceError
from tests.traces import generated
from tests.traces.helpers import bags, read


def joined(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def drawn(count, widths, top=500):
    rng = random.Random(count)
    return [[rng.randrange(1, top) for _ in range(rng.choice(widths))] for _ in range(count)]


TRIPLES = [[n % 5, (n + 2) % 5, n % 2] for n in range(40)]
PAIRS, RAGGED, LONG = drawn(30, [2]), drawn(30, [1, 2, 3, 5]), drawn(700, [1, 2, 4], 10**6)
METIS = [[2, 3], [1, 3, 4], [1, 2], [2, 5], [4]]
COUNTED = {
    "knowledge graph": ("40\n", TRIPLES, " "),
    "padded by a spreadsheet": ("40,,\n", TRIPLES, ","),
    "METIS": ("5 5\n", METIS, " "),
    "METIS with a comment and a format": ("% five vertices\n5 5 000\n", METIS, " "),
    "labels of a classifier": ("30 135909 500\n", RAGGED, ","),
    "nodes and edges": ("500 30\n", PAIRS, " "),
    "nodes and edges of a file cut short": ("500 88234\n", PAIRS, "\t"),
    "a size line without its banner": ("500 500 30\n", PAIRS, " "),
    "a count on each of three lines": ("4\n9\n40\n", TRIPLES, " "),
    "two counts above bags": ("30\n500\n", RAGGED, " "),
    "under a title": ("Road network\n500 30\n", PAIRS, " "),
    "one column": ("30\n", drawn(30, [1]), " "),
    "more lines than are sampled": ("700\n", LONG, " "),
    "and no newline at the end": ("9 700\n", LONG, " "),
}


def starts(path, **options):
    """The lines that the question offers: if the row is data, and if it is not."""
    with pytest.raises(TraceError, match=r"line \d+ \('.+'\) may be data or a heading") as question:
        read(path, **options)
    return [int(line) for line in re.findall(r"--data-from (\d+)", str(question.value))[:2]]


@pytest.mark.parametrize("column", [None, "0", "0:", "1:"])
@pytest.mark.parametrize("form", COUNTED)
def test_counts_are_asked_about_whatever_the_flags(save, form, column):
    top, rows, separator = COUNTED[form]
    path = save((top + joined(rows, separator)).removesuffix("\n" * form.startswith("and no")), "train.txt")
    if_data, if_not = starts(path, index_column=column)
    assert bags(read(path, index_column="0:", data_from=if_not)) == rows
    assert len(bags(read(path, index_column="0:", list_separator=" ", data_from=if_data))) > len(rows)


def test_counts_above_cells_that_are_lists(save):
    path = save("30 500\n" + joined(RAGGED, "|"))
    _, if_not = starts(path, list_separator="|")
    assert bags(read(path, list_separator="|", data_from=if_not)) == RAGGED


def test_counts_above_names(save):
    path = save("4\nfig\t0\nplum\t1\nkiwi\t2\nlime\t3\n", "entity2id.txt")
    assert starts(path, index_column="0", remap=True) == [1, 2]


def test_metis_counts_the_blank_line_of_a_lone_vertex(save):
    assert starts(save("5 3\n2\n1 4 5\n\n2\n2\n"), index_column="0:") == [1, 2]


def test_dimacs(save):
    path = save("c roads of a town\np sp 9 3\na 1 2 70\na 2 9 40\na 9 1 55\n", "town.gr")
    assert read(path, index_column="2", data_from=starts(path, index_column="2")[1]).indices.tolist() == [
        2,
        9,
        1,
    ]


@pytest.mark.parametrize("rows", [TRIPLES, PAIRS, RAGGED, LONG, METIS, [[0, 1], [0, 2], [1, 2], [2, 3]]])
def test_the_same_rows_without_counts_raise_no_question(save, rows):
    assert bags(read(save(joined(rows)), index_column="0:")) == rows


@pytest.mark.parametrize("header", ["0,1", "2023,2024"])
def test_numbers_as_a_header(save, header):
    assert starts(save(f"{header}\n" + joined(PAIRS, ",")), index_column="1") == [1, 2]


def test_zero_above_one_column(save):
    assert starts(save("0\n38\n0\n12\n")) == [1, 2]
    assert read(save("0\n37\n74\n11\n")).indices.tolist() == [0, 37, 74, 11]


@pytest.mark.parametrize("header", ["user,item", "who,what", "kunde,ware", "ann,fig"])
def test_no_word_makes_a_header_above_names(save, header):
    path = save(f"{header}\nbo,plum\ncy,kiwi\n")
    assert starts(path, index_column="1", remap=True) == [1, 2]
    assert read(path, index_column=header.split(",")[1], remap=True).indices.tolist() == [1, 0]


def test_names_that_recur_are_data(save):
    assert read(save("ann,fig\nbo,fig\nann,plum\n"), index_column="1", remap=True).indices.tolist() == [
        0,
        0,
        1,
    ]


def test_generated_tables_are_never_misread(tmp_path):
    for seed in range(120):
        made = generated.table(seed)
        clean = made.parts[0] != "names" and made.parts[1:] in [("header of words",), ("header of ids",)]
        assert generated.outcome(made, tmp_path / "a.csv") in ("read", "asked")[: 2 - clean], (
            seed,
            made.parts,
        )
