"""Token files, sparse matrices, Arrow and JSON, written by their own libraries where there is one."""

import gzip
import json
import os
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse

from suites.inputs.traces import TraceError
from tests.traces.helpers import bags, contents, read

TOKENS = [100_257, 11, 66_001, 11, 0]
BAGS = [[1, 6], [], [0, 1, 3], [6], []]
RECORDS = [{"text": "a, b", "ids": bag} for bag in BAGS]


@pytest.mark.parametrize(("dtype", "code"), [("<i4", 4), ("<i8", 5), ("<u2", 8)])
def test_megatron(save, dtype, code):
    tokens = np.array(TOKENS).astype(dtype)
    index = save(b"MMIDIDX\0\0" + struct.pack("<QB", 1, code), "a.b.idx")
    path = save(tokens.tobytes(), "a.b.bin")
    assert contents(read(path)) == (tokens.tolist(), None, None)
    with pytest.raises(TraceError, match="leave out --trace-dtype"):
        read(path, trace_dtype="uint8")
    with pytest.raises(TraceError, match=r"a\.b\.bin beside it"):
        read(index)


def test_llmc_uint32(save):
    whole = struct.pack("<3i", 20240801, 7, 5).ljust(1024, b"\0") + struct.pack("<5I", *TOKENS)
    assert read(save(whole, "a.bin")).indices.tolist() == TOKENS
    with pytest.raises(TraceError, match="truncated"):
        read(save(whole[:-4], "a.bin"))


@pytest.mark.parametrize("name", ["a.bin", "a.npy", "a.tokens"])
@pytest.mark.parametrize("dtype", ["uint32", "int64"])
def test_bare_tokens_need_their_width(save, name, dtype):
    path = save(np.array(TOKENS, dtype).tobytes(), name)
    assert read(path, trace_dtype=dtype).indices.tolist() == TOKENS
    with pytest.raises(TraceError, match="--trace-dtype" + f" {dtype}" * (name != "a.tokens")):
        read(path)


def test_the_summary_says_when_uint16_was_assumed(save):
    path = save(np.arange(99, dtype="<u2").tobytes(), "a.bin")
    assert "uint16 assumed" in read(path).summary()
    assert "assumed" not in read(path, trace_dtype="uint16").summary()


def matrix():
    return scipy.sparse.csr_array((np.arange(1.0, 7), [1, 6, 0, 1, 3, 6], [0, 2, 2, 5, 6, 6]), shape=(5, 9))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "mtx", "mtx.gz", "prefixed"])
def test_a_row_of_a_matrix_is_a_bag(tmp_path, form):
    path, m = tmp_path / f"a.{form if 'mtx' in form else 'npz'}", matrix()
    if "mtx" in form:
        with (gzip.open if form == "mtx.gz" else open)(path, "wb") as file:
            scipy.io.mmwrite(file, m.tocsc())
    elif form == "prefixed":
        np.savez(
            path, labels=[1], **{f"adj_{k}": getattr(m, k) for k in ("data", "indices", "indptr", "shape")}
        )
    else:
        scipy.sparse.save_npz(path, m.asformat(form))
    trace = read(path)
    assert (bags(trace), trace.weights.tolist(), trace.rows) == (BAGS, [1, 2, 3, 4, 5, 6], 9)
    assert contents(read(path, lookups=3)) == ([1, 6, 0], [0, 2, 2, 3], [1, 2, 3])


def test_a_symmetric_pattern(save):
    path = save("%%MatrixMarket matrix coordinate pattern symmetric\n% a path\n3 3 2\n2 1\n3 2\n", "a.txt")
    assert contents(read(path)) == ([1, 0, 2, 1], [0, 1, 3, 4], None)
    with pytest.raises(TraceError, match="--index-column does not apply"):
        read(path, index_column="1")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("coordinate real general\n3 3 2\n1 1 1\n", "truncated"),
        ("coordinate real general\n3 3 9000000000\n", "over the limit"),
        ("coordinate real general\n9000000000 3 1\n1 1 1\n", "span over 16,777,216 bags"),
        ("coordinate complex general\n3 3 1\n1 1 1 2\n", "complex"),
        ("array real general\n1 1\n4\n", "dense"),
    ],
)
def test_matrices_that_are_refused(save, rest, message):
    with pytest.raises(TraceError, match=message):
        read(save(f"%%MatrixMarket matrix {rest}", "a.mtx"))


def test_a_size_line_without_its_banner_is_no_edge(save):
    path = save("3 3 2\n2 1 1\n3 2 1\n", "a.mtx")
    with pytest.raises(TraceError, match=r"banner.*--data-from"):
        read(path, index_column="1")
    assert read(path, index_column="1", data_from=2).indices.tolist() == [1, 2]
    with pytest.raises(TraceError, match="byte-order mark"):
        read(save("\ufeff%%MatrixMarket matrix coordinate pattern general\n1 1 1\n1 1\n", "a.mtx"))


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow(tmp_path, writer):
    table, path = pa.Table.from_pylist(RECORDS), tmp_path / "a.arrow"
    with writer(path, table.schema) as file:
        file.write_table(table, max_chunksize=2)
    assert bags(read(path, index_column="ids")) == BAGS
    assert bags(read(path, lookups=3, index_column="ids")) == [[1, 6], [], [0]]
    os.truncate(path, path.stat().st_size - 30)
    with pytest.raises(TraceError, match="truncated"):
        read(path, index_column="ids")


JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        *[(name, JSON_LINES, "ids") for name in ("a.jsonl", "a.json", "a.txt")],
        ("a.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"), "IDS"),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode()), "ids"),
        ("a.jsonl.zst", pa.compress(JSON_LINES.encode(), "zstd", asbytes=True), "ids"),
        *[(name, "\n".join(map(str, BAGS)), None) for name in ("a.jsonl", "a.txt")],
        ("a.json", json.dumps(BAGS), None),
        ("a.json", json.dumps(RECORDS, indent=2), "ids"),
        ("a.json", json.dumps({"version": 1, "data": RECORDS}), "ids"),
        ("a.json", json.dumps({"mask": [], "ids": BAGS}), "1"),
        ("a.json", json.dumps(list(enumerate(BAGS))), "1"),
        ("a.json", json.dumps({"indices": [1, 6, 0, 1, 3, 6], "lengths": [2, 0, 3, 1, 0]}), None),
        ("a.json", json.dumps(dict(enumerate(BAGS))), "0:"),
        *[("a.json", pd.DataFrame(RECORDS).to_json(orient=o), "ids") for o in ("columns", "split", "index")],
    ],
    ids=lambda value: str(value)[:12],
)
def test_json_bags(save, name, text, column):
    assert bags(read(save(text, name), index_column=column)) == BAGS


def test_json_values(save):
    assert contents(read(save("[3, 1.0, 3]", "a.json"))) == ([3, 1, 3], None, None)
    path = save(f'{{"u": "a", "i": {2**70 + 1}}}\n{{"u": "b"}}\n{{"i": "{2**70}", "u": "a"}}\n', "a.jsonl")
    assert bags(read(path, index_column="i", bag_column="u", remap=True)) == [[1, 0], []]


@pytest.mark.parametrize(
    ("last", "message"),
    [('{"ids": [1, ', "is not JSON"), ('{"ids": [[1]]}', "nested"), ('{"ids": [1.5]}', "fractional")],
)
def test_a_bad_json_line_is_named(save, last, message):
    with pytest.raises(TraceError, match=f"line 6.*{message}"):
        read(save(JSON_LINES + last, "a.jsonl"), index_column="ids")


def peak_bytes(path, **options):
    tracemalloc.start()
    try:
        assert len(read(path, lookups=100, **options).indices) == 100
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["offsets", "indptr", "lengths"])
def test_only_the_needed_offsets_are_read(tmp_path, name):
    counts = np.ones(2_000_000, np.int32) if name == "lengths" else np.arange(2_000_001, dtype=np.int32)
    np.savez(tmp_path / "a.npz", indices=np.zeros(2_000_000, np.uint8), **{name: counts})
    assert peak_bytes(tmp_path / "a.npz") < 4_000_000


@pytest.mark.parametrize("fortran", [False, True])
def test_one_column_of_a_wide_array(tmp_path, fortran):
    wide = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int64, (100, 100_000), fortran)
    wide[:, 7] = range(100)
    wide.flush()
    assert peak_bytes(tmp_path / "a.npy", index_column="7") < 1_000_000
    assert read(tmp_path / "a.npy", index_column="7").indices.tolist() == list(range(100))


@pytest.mark.parametrize(
    ("name", "row"), [("day_0", "0\t68fd1e64\n"), ("a.jsonl", '{"a":0,"b":"68fd1e64"}\n')]
)
def test_a_streamed_file_may_have_any_size(save, name, row):
    os.truncate(path := save(row * 200_000, name), 50 * 2**30)  # sparse: takes no space
    assert peak_bytes(path, index_column="1", remap=True) < 30_000_000
    path.unlink()
