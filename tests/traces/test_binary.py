import gzip
import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from suites.inputs import custom
from suites.inputs.traces import TraceError
from suites.model.errors import UsageError
from tests.suite.helpers import config
from tests.traces.helpers import contents, read

IDS, STARTS = [3, 1, 3, 8, 0], [0, 2, 2]


def write(path, ids, offsets=None):
    ids = np.asarray(ids)
    arrays = {"indices": ids} | ({} if offsets is None else {"offsets": np.asarray(offsets)})
    if path.suffix == ".npy":
        np.save(path, ids)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".bin":
        ids.astype("<u2").tofile(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({"id": ids}), path)
    else:
        tensors = tuple(map(torch.from_numpy, arrays.values()))
        torch.save(tensors if offsets is not None else tensors[0], path)
        if path.suffix == ".gz":
            path.write_bytes(gzip.compress(path.read_bytes()))
    return path


FORMATS = ["a.npy", "a.npz", "a.pt", "a.pt.gz", "a.parquet", "a.bin"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", ["int32", "uint16", "float32"])
def test_formats_and_dtypes_agree(tmp_path, name, dtype):
    path = write(tmp_path / name, np.array(IDS, dtype))
    trace = read(path)
    assert (contents(trace), trace.rows, trace.indices.dtype) == ((IDS, None, None), 9, np.int64)
    assert read(path, lookups=2).indices.tolist() == IDS[:2]
    assert read(path, remap=True).indices.tolist() == [2, 1, 2, 3, 0]
    assert read(path, lookups=4).digest != trace.digest == read(write(tmp_path / "b.npy", IDS)).digest


@pytest.mark.parametrize("name", FORMATS)
def test_truncated(tmp_path, name):
    path = write(tmp_path / name, np.arange(4000))
    os.truncate(path, path.stat().st_size // 2 | 1)
    with pytest.raises(TraceError, match="truncated"):
        read(path, lookups=10)


@pytest.mark.parametrize("name", FORMATS[:-1])
@pytest.mark.parametrize(("bad", "problem"), [(-1, "negative"), (0.5, "fractional"), (np.inf, "not finite")])
def test_bad_ids(tmp_path, name, bad, problem):
    with pytest.raises(TraceError, match=f"entry 1: id .* is {problem}"):
        read(write(tmp_path / name, [4, bad]))


@pytest.mark.parametrize("name", ["a.npz", "a.pt", "a.pt.gz"])
@pytest.mark.parametrize("offsets", [STARTS, [*STARTS, 5]])
def test_offsets_with_or_without_the_last(tmp_path, name, offsets):
    path = write(tmp_path / name, IDS, offsets)
    assert contents(read(path)) == (IDS, [0, 2, 2, 5], None)
    assert contents(read(path, lookups=3)) == (IDS[:3], [0, 2, 2, 3], None)


@pytest.mark.parametrize(
    ("offsets", "message"), [([1, 2], "start at 0"), ([0, 3, 2], "decrease"), ([0, 6], "past the 5 indices")]
)
def test_bad_offsets(tmp_path, offsets, message):
    with pytest.raises(TraceError, match=message):
        read(write(tmp_path / "a.npz", IDS, offsets))


@pytest.mark.parametrize("order", "CF")
def test_two_dimensions_are_bags_or_columns(tmp_path, order):
    path = write(tmp_path / "a.npy", np.array([[1, 5], [2, 6], [1, 7]], order=order))
    assert contents(read(path)) == ([1, 5, 2, 6, 1, 7], [0, 2, 4, 6], None)
    assert contents(read(path, index_column="1", bag_column="0")) == ([5, 7, 6], [0, 2, 3], None)


def test_arrays_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", src=[4, 4, 2], dst=[7, 8, 9])
    assert contents(read(tmp_path / "a.npz", index_column="dst", bag_column="src"))[:2] == (
        [7, 8, 9],
        [0, 2, 3],
    )
    with pytest.raises(TraceError, match="0 'src', 1 'dst'"):
        read(tmp_path / "a.npz")


def test_dlrm_tables(tmp_path):
    lengths = torch.tensor([[1, 1, 0], [2, 0, 1]])
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    with gzip.open(path := tmp_path / "dlrm.pt.gz", "wb") as file:
        torch.save((torch.tensor(IDS, dtype=torch.float32), offsets, lengths), file)
    assert contents(read(path, table="0")) == ([3, 1], [0, 1, 2, 2], None)
    assert contents(read(path, table="1")) == ([3, 8, 0], [0, 2, 2, 3], None)
    for table in (None, "2", "-1"):
        with pytest.raises(TraceError, match="--table"):
            read(path, table=table)


def test_parquet_lists_nulls_and_strings(tmp_path):
    table = {"ids": [[4, 2], None, [9]], "w": [[1.0, 2], [], [3]], "big": [2**60 + 1, None, 2**60]}
    pq.write_table(
        pa.table(table | {"name": pa.array(["b", "a", "b"]).dictionary_encode()}), tmp_path / "a.pq"
    )
    assert contents(read(tmp_path / "a.pq", index_column="IDS", weight_column="w")) == (
        [4, 2, 9],
        [0, 2, 2, 3],
        [1, 2, 3],
    )
    assert read(tmp_path / "a.pq", index_column="big", remap=True).indices.tolist() == [1, 0]
    assert read(tmp_path / "a.pq", index_column="3", remap=True).indices.tolist() == [1, 0, 1]


def test_llmc_header_is_not_read_as_tokens(tmp_path):
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, len(IDS)
    (tmp_path / "a.bin").write_bytes(header.tobytes() + np.array(IDS, "<u2").tobytes())
    assert read(tmp_path / "a.bin").indices.tolist() == IDS


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt"])
def test_pickled_code_never_runs(tmp_path, name):
    payload, path = MakesFolder(tmp_path / "ran"), tmp_path / name
    torch.save(payload, path) if name == "a.pt" else write(path, [payload])
    with pytest.raises(TraceError, match="never loaded"):
        read(path)
    assert not payload.path.exists()


@pytest.mark.parametrize("name", [*FORMATS, "a.csv"])
@pytest.mark.parametrize(
    ("content", "size", "message"),
    [
        (b"", 0, "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", 130, "git lfs pull"),
    ],
)
def test_refused_unread(tmp_path, name, content, size, message):
    (path := tmp_path / name).write_bytes(content)
    os.truncate(path, size)  # sparse: takes no space
    with pytest.raises(TraceError, match=message):
        read(path)
    path.unlink()


def test_the_limit_holds_for_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr("suites.inputs.traces.torch_files.MAX_BYTES", 100_000)
    with pytest.raises(TraceError, match="over the limit"):
        read(write(tmp_path / "a.pt.gz", np.zeros(100_000, np.int64)))


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.bin"])
def test_only_the_needed_part_comes_into_memory(tmp_path, name):
    path = write(tmp_path / name, np.ones(4_000_000, np.uint16))
    tracemalloc.start()
    try:
        assert len(read(path, lookups=100).indices) == 100
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_flags_round_trip():
    flags = ["--trace=-a b.csv", "--index-column=0", "--remap", "--zipf=0.0"]
    assert config(*flags).workload_flags() == flags
    assert custom.workloads(config(), print) == []
    with pytest.raises(UsageError, match="--remap needs --trace"):
        custom.workloads(config("--remap"), print)
