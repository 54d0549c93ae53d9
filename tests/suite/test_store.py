import re
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from suites import store
from suites.cli import run as flags
from suites.model.errors import UsageError
from tests.suite.helpers import ROOT, start

SCHEMA_1 = ROOT / "tests/released/schema-1.parquet"
ROW = {
    "run_id": "r",
    "suite": "embedding",
    "case": "c",
    "impl": "torch",
    "status": "ok",
    "time_median_s": 2.0,
}


def test_a_schema_1_file_opens_and_keeps_every_column():
    """Never rewrite this file: it stands for the results that users already have."""
    rows, stored = store.read(SCHEMA_1), pq.read_schema(SCHEMA_1)
    assert set(rows.schema_version) == {1} and {"ok", "unsupported"} <= set(rows.status)
    assert all(store.COLUMNS[field.name] == field.type for field in stored)
    assert store.speedups(rows)[(rows.impl == "torch") & (rows.status == "ok")].eq(1).all()


def test_plain_pandas_reads_what_was_written(tmp_path):
    store.write(tmp_path / "r.parquet", [ROW | {"samples_s": [1.0, 2.0], "mine": 7, "reason": "bad \udcff"}])
    (row,) = pd.read_parquet(tmp_path / "r.parquet").itertuples()
    assert (row.schema_version, list(row.samples_s), row.mine, row.reason) == (1, [1, 2], 7, "bad \\udcff")


def test_columns_that_a_file_predates_are_null(tmp_path):
    pq.write_table(pa.Table.from_pylist([ROW | {"schema_version": 1}]), tmp_path / "old.parquet")
    assert store.read_table(tmp_path / "old.parquet").schema.equals(store.SCHEMA)
    assert store.read(tmp_path / "old.parquet", ["impl", "digest"]).digest.isna().all()


def test_bad_files_are_named_and_skipped(tmp_path):
    store.write(tmp_path / "good.parquet", [ROW])
    store.write(tmp_path / "newer.parquet", [ROW | {"schema_version": store.SCHEMA_VERSION + 1}])
    whole = (tmp_path / "good.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.parquet").touch()
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "foreign.parquet")
    pd.DataFrame([ROW | {"schema_version": 1, "threads": "many"}]).to_parquet(tmp_path / "mistyped.parquet")
    rows, skipped = store.read_folder(tmp_path)
    assert len(rows) == 1
    assert {error.path.stem: type(error) for error in skipped} == {
        "cut": store.CorruptFile,
        "empty": store.CorruptFile,
        "foreign": store.ForeignFile,
        "mistyped": store.ForeignFile,
        "newer": store.NewerSchema,
    }


def test_only_right_rows_of_one_run_have_a_speed_up():
    others = [{"impl": "a"}, {"impl": "b", "status": "wrong"}, {"impl": "a", "run_id": "other"}]
    rows = pd.DataFrame([ROW, *(ROW | {"time_median_s": 0.5} | other for other in others)])
    assert store.speedups(rows).fillna(0).tolist() == [1, 4, 0, 0]


@pytest.mark.parametrize(
    ("second", "message"), [({}, "repeat"), ({"code_fingerprint": "x"}, "different code")]
)
def test_what_are_not_shards_do_not_merge(tmp_path, second, message):
    store.write(tmp_path / "1.parquet", [ROW])
    store.write(tmp_path / "2.parquet", [ROW | second])
    with pytest.raises(UsageError, match=message):
        store.merge(store.list_files(tmp_path), tmp_path)


def test_reading_results_and_flags_needs_neither_torch_nor_streamlit():
    script = (
        "import sys; from suites import store; from suites.cli import run; run.parser();"
        " store.read(sys.argv[1]);"
        "print([name for name in ('torch', 'streamlit') if name in sys.modules])"
    )
    assert start([sys.executable, "-c", script, SCHEMA_1]).communicate() == ("[]\n", "")


def test_the_docs_name_every_column():
    assert set(store.COLUMNS) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/results.md").read_text()))


def test_the_docs_name_every_flag():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert set(re.findall(r"--[a-z-]+", flags.parser().format_usage())) <= set(re.findall(r"--[a-z-]+", docs))
