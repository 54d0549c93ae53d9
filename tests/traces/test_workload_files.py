"""The keys of a workload file that name and read a trace."""

import unicodedata

from suites.inputs import team

ENTRY = {"ops": "embedding", "trace": "trace.csv"}


def test_the_first_line_of_data(save):
    folder = save("token\ncount\n4\n7\n").parent
    case = team.cases(ENTRY | {"data_from": 3, "index_column": 0}, folder, print)[0]
    assert case.workload.trace.indices.tolist() == [4, 7]


def test_a_name_gives_one_id_however_its_accents_are_stored(save):
    folder = save("4\n7\n").parent
    case = team.cases(ENTRY | {"name": unicodedata.normalize("NFD", "café")}, folder, print)[0]
    assert case.id.startswith("embedding/caf\u00e9-")
