"""Edge arrays in every container, ids nested in records, and the list of a file's columns."""

import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch

from suites.inputs.traces import TraceError
from tests.traces.helpers import bags, read

EDGES = np.array([[5, 3, 8, 3, 0, 7], [2, 9, 2, 2, 4, 9]])
BY_RECEIVER = [[5, 8, 3], [3, 7], [0]]


def dump(content):
    return lambda path, edges: path.write_text(json.dumps(content(edges.tolist())))


CONTAINERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, edges: np.save(path, np.asfortranarray(edges)),
    "unnamed.npz": np.savez,
    "alone.npz": lambda path, edges: np.savez(path, edge_index=edges),
    "several.npz": lambda path, edges: np.savez(path, x=np.ones((10, 3)), edge_index=edges),
    "indices.npz": lambda path, edges: np.savez(path, indices=edges, values=np.ones(6)),
    "a.pt": lambda path, edges: torch.save(torch.tensor(edges), path),
    "several.pt": lambda path, edges: torch.save(
        {"y": torch.ones(3), "edge_index": torch.tensor(edges)}, path
    ),
    "a.json": dump(list),
    "alone.json": dump(lambda edges: {"edge_index": edges}),
    "several.json": dump(lambda edges: {"nodes": 10, "edge_index": edges}),
    "several-record.jsonl": dump(lambda edges: {"nodes": 10, "edge_index": edges}),
    "a.jsonl": lambda path, edges: path.write_text("\n".join(map(str, edges.tolist()))),
}


def offered(path, **options):
    """The options of the two readings that the question offers."""
    with pytest.raises(TraceError, match="If these hold edges") as question:
        read(path, **options)
    readings = (shlex.split(flags) for flags in re.findall("use (--[^;]+)", str(question.value)))
    return [
        {flag[2:].replace("-", "_"): value for flag, value in zip(r[::2], r[1::2], strict=True)}
        for r in readings
    ]


@pytest.mark.parametrize("edges", [EDGES, EDGES.T], ids=["2xE", "Ex2"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_edges_are_asked_about_and_each_answer_gives_its_reading(tmp_path, name, edges):
    CONTAINERS[name](path := tmp_path / name, edges)
    as_edges, as_bags = offered(path, index_column="edge_index" if name.startswith("several") else None)
    assert bags(read(path, **as_edges)) == BY_RECEIVER
    assert bags(read(path, lookups=3, **as_edges)) == [[5, 8], [3]]
    assert bags(read(path, **as_bags)) == edges.tolist()
    assert read(path, index_column=as_edges["bag_column"]).indices.tolist() == EDGES[1].tolist()


@pytest.mark.parametrize("options", [{}, {"fmt": "%d", "delimiter": ",", "header": "senders, receivers"}])
def test_edges_as_two_lines_of_text(tmp_path, monkeypatch, options):
    monkeypatch.setattr("suites.inputs.traces.text._BLOCK", 5)  # each line fills a block
    np.savetxt(path := tmp_path / "edges.txt", EDGES, **options)
    as_edges, as_bags = offered(path)
    assert bags(read(path, **as_edges)) == BY_RECEIVER
    assert bags(read(path, **as_bags)) == EDGES.tolist()


def test_three_long_lines_are_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr("suites.inputs.traces.text._BLOCK", 5)
    np.savetxt(path := tmp_path / "rows.txt", EDGES[[0, 1, 0]], "%d")
    assert read(path, index_column="1").indices.tolist() == [3, 9, 3]


def test_edges_with_weights_under_a_key(tmp_path):
    torch.save({"train": {"edge": torch.tensor(EDGES.T), "w": torch.arange(6.0)}}, path := tmp_path / "a.pt")
    trace = read(path, index_column="train.edge.0", bag_column="train.edge.1", weight_column="train.w")
    assert (bags(trace), trace.weights.tolist()) == (BY_RECEIVER, [0, 2, 3, 1, 5, 4])


def test_the_rows_of_a_named_array_are_bags(tmp_path):
    np.savez(tmp_path / "a.npz", labels=[1, 0, 1], tokens=np.arange(9).reshape(3, 3))
    assert bags(read(tmp_path / "a.npz", index_column="tokens")) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert read(tmp_path / "a.npz", index_column="tokens.2").indices.tolist() == [2, 5, 8]


BAGS = [[2, 5, 8], [5], [], [1, 8]]
SESSIONS = [
    {
        "user": {"id": n + 20},
        "events": [{"item": item, "w": item / 2} for item in bag],
        "orders": [{"lines": [{"sku": item} for item in part]} for part in (bag[:1], bag[1:])],
        "text": {"ids": bag},
    }
    for n, bag in enumerate(BAGS)
]
RECORDS = {
    "a.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, SESSIONS))),
    "a.json": lambda path: path.write_text(json.dumps(SESSIONS)),
    "wrapped.json": lambda path: path.write_text(json.dumps({"version": 1, "data": SESSIONS})),
    "keyed.json": lambda path: path.write_text(json.dumps(dict(enumerate(SESSIONS)))),
    "a.parquet": lambda path: pq.write_table(pa.Table.from_pylist(SESSIONS), path),
    "a.feather": lambda path: pa.feather.write_feather(pa.Table.from_pylist(SESSIONS), path, chunksize=3),
}


@pytest.mark.parametrize("name", RECORDS)
def test_nested_ids_go_by_a_dotted_path(tmp_path, name):
    RECORDS[name](path := tmp_path / name)
    for column in ("events.item", "orders.lines.sku", "text.ids"):
        assert bags(read(path, index_column=column)) == BAGS
    assert read(path, index_column="user.id").indices.tolist() == [20, 21, 22, 23]
    weights = read(path, index_column="events.item", weight_column="events.w").weights
    assert weights.tolist() == [1, 2.5, 4, 2.5, 0.5, 4]
    with pytest.raises(TraceError, match=r"COLUMN\.FIELD"):
        read(path, index_column="events", remap=True)


@pytest.mark.parametrize("name", sorted(RECORDS.keys() - {"keyed.json"}))
def test_nested_fields_are_listed_after_the_columns(tmp_path, name):
    RECORDS[name](path := tmp_path / name)
    with pytest.raises(
        TraceError, match=r"3 'text', 4 'user\.id', 5 'events\.item', .* 'orders\.lines\.sku'"
    ):
        read(path)
    assert bags(read(path, index_column="5")) == BAGS


def test_a_path_through_a_document(save):
    links = [{"source": int(s), "target": int(t)} for s, t in EDGES.T]
    graph = {"nodes": [{"id": n} for n in range(10)], "links": links}
    path = save(json.dumps(graph), "a.json")
    assert bags(read(path, index_column="links.source", bag_column="links.target")) == BY_RECEIVER
    assert bags(read(path, index_column="3", bag_column="4")) == BY_RECEIVER
    path = save(json.dumps({"data": {"train": SESSIONS, "test": SESSIONS[:1]}}), "b.json")
    assert bags(read(path, index_column="data.train.events.item")) == BAGS


def test_an_event_without_the_field_is_an_empty_id(save):
    path = save('{"e": [{"item": "fig"}, {"at": 1}]}\n{"e": [{"item": "plum"}], "e.x": 1}\n{}\n', "a.jsonl")
    trace = read(path, index_column="e.item", remap=True)
    assert (bags(trace), trace.notes[-1]) == ([[0], [1], []], "empty ids left out: 1")


def test_the_list_of_columns_is_whole(save):
    names = [*(f"f{n}" for n in range(300)), "the_number_of_the_item_that_was_clicked_last"]
    with pytest.raises(TraceError) as refusal:
        read(save(",".join(names) + "\n" + ("1," * 300 + "7\n") * 3))
    assert re.findall(r"\d+ '(\w+)'", str(refusal.value)) == names
