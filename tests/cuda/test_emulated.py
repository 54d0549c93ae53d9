"""The CUDA kernel source, executed on the CPU under sanitizers, against the CPU kernels."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from embedlab import toolchain
from embedlab.build.cache import CSRC, CXX_FLAGS
from tests.cuda import emulator

ROUNDS = {
    "rows": 100,
    "picks": 300,
    "edges": 200,
    "long_edges": 8,
    "bad_edges": 60,
    "training": 200,
    "bad_training": 60,
    "long_runs": 8,
    "huge_runs": 2,
    "long_lines": 10,
    "shared_index": 80,
    "far_apart": 12,
    "bad_indices": 60,
    "bad_offsets": 200,
}

# name: (file, right, wrong, the group that must notice, what it must say)
BUGS = {
    "short_chunk": (
        "reduce.cuh",
        "last && rank < kChunk",
        "last && rank <= kChunk",
        "long_runs",
        "bits differ",
    ),
    "unstable_sort": ("sort.cuh", "key + (tile < own)", "key + (tile > own)", "long_runs", "bits differ"),
    "lost_last_piece": ("levels.cuh", "position + span >= run.end", "false", "long_runs", "bits differ"),
    "no_barrier": ("tally.cuh", "__syncthreads()", "void()", "long_runs", "bits differ"),
    "divergent_vote": ("lanes.cuh", "claims == 0", "!owner || claims == 0", "rows", "shuffle"),
    "rescaled_twice": ("lanes.cuh", "claim(bitmap, row)", "true", "rows", "bits differ"),
    "unchecked_offset": ("checks.cuh", "offset <= entries", "true", "bad_offsets", "expected an assert"),
    "no_release": ("levels.cuh", "release_stores()", "void()", "long_runs", "bits differ"),
    "no_acquire": ("levels.cuh", "acquire_stores()", "void()", "long_runs", "bits differ"),
    "uncleared_tickets": ("levels.cuh", "taken[i] = 0", "0u", "long_runs", "bits differ"),
    "first_ticket_merges": ("levels.cuh", "uint32_t(inputs)", "1u", "long_runs", "bits differ"),
    "read_only_cache": (
        "merge_sums.cuh",
        "load_from_grid(word_of(slot(u)))",
        "__ldg(word_of(slot(u)))",
        "long_runs",
        "bits differ",
    ),
    "note_of_another_word": (
        "merge_sums.cuh",
        "partials.note(slot(u), word)",
        "partials.note(slot(u), 0)",
        "long_runs",
        "bits differ",
    ),
    "repeat_ascends": (
        "update.cuh",
        "entries.indices[i - 1] >= row",
        "entries.indices[i - 1] > row",
        "training",
        "bits differ",
    ),
    "id_of_next_table": (
        "interleave.cuh",
        "tables.starts[table + 1] - first_row",
        "uint64_t(tables.starts[tables.count])",
        "bad_training",
        "expected an assert",
    ),
    "first_assignment_wins": (
        "choose.cuh",
        "s + 1 < sorted.count && sorted.keys.current[s + 1] == key",
        "s > 0 && sorted.keys.current[s - 1] == key",
        "picks",
        "bits differ",
    ),
    "adds_to_no_edge": ("edges.cuh", "(count == 0)", "false", "edges", "bits differ"),
    "adds_to_unnamed": ("spread.cuh", "terms == 0", "false", "picks", "bits differ"),
    "stale_indices": ("bags.cuh", "first + Count < end_", "first + Count + 1 < end_", "rows", "bits differ"),
    "slice_without_tail": ("zeros.cuh", "threadIdx.x < bytes % 16", "false", "rows", "bits differ"),
    "slice_not_taken": ("sort.cuh", "targets.entries > kTile", "true", "rows", "bits differ"),
    "gap_behind_slices": (
        "zeros.cuh",
        "sliced_ / vector_bytes",
        "sliced_ / vector_bytes + 1",
        "rows",
        "bits differ",
    ),
}


@pytest.mark.parametrize("group", ROUNDS)
def test_same_bits_and_no_stray_access(driver, group):
    done = driver.run(group, ROUNDS[group])
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split()[0]) >= ROUNDS[group]


def test_every_kernel_is_reached(driver):
    source = "".join(file.read_text() for file in (CSRC / "cuda").glob("*.cuh"))
    kernels = set(re.findall(r"EMBEDLAB_KERNEL void (\w+)_kernel", source))
    reached = {
        name
        for group in ("rows", "picks", "edges", "training")
        for name in driver.run(group, ROUNDS[group]).stdout.split()
    }
    assert len(kernels) > 20
    assert kernels <= reached


@pytest.fixture(scope="module")
def launches(driver):
    """Maps "problem method" to what it launched and the bytes of scratch that it took."""
    done = driver.run("launches")
    assert done.returncode == 0, done.stderr
    rows = (line.split("|") for line in done.stdout.splitlines())
    return {call: (names, int(scratch)) for call, names, scratch in rows}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("five lookup", "copy"),
        ("five spread", "direct_sum"),
        ("uniform pool", "pool"),
        ("uniform pool_max", "pool_max"),
        ("ragged pool", "pool merge_sums"),
        ("ragged pool_max", "pool_max merge_max"),
        ("ragged fold_levels=0 pool", "pool merge_sums merge_sums"),
        ("uniform spread", "sort_tiles merge_tiles plan reduce merge_sums"),
        ("large spread", "make_keys radix_sort plan reduce merge_sums"),
        ("narrow spread", "sort_tiles merge_tiles plan reduce merge_sums"),
        ("narrow slice_bytes=0 spread", "memset sort_tiles merge_tiles plan reduce merge_sums"),
        ("narrow slice_bytes=1 spread", "memset sort_tiles merge_tiles plan reduce merge_sums"),
        ("uniform spread_atomic", "memset atomic_sum"),
        ("uniform renorm", "validate clip"),
        ("one interleave", "interleave_offsets interleave_ids"),
        ("many interleave", "interleave_offsets interleave_ids"),
        ("lines gather", "copy"),
        ("lines scatter", "lines"),
        ("column scatter", "memset short_lines"),
        ("expanded scatter", "sort_tiles merge_tiles plan reduce merge_sums"),
        ("planes scatter", "memset sort_tiles merge_tiles plan reduce_into merge_sums"),
        ("planes scatter_add", "sort_tiles merge_tiles plan reduce_into merge_sums"),
        ("lines scatter_add", "lines"),
        ("column scatter_add", "short_lines"),
        ("expanded scatter_add", "sort_tiles merge_tiles plan reduce_into merge_sums"),
    ],
)
def test_launches(launches, call, expected):
    assert launches[call][0] == expected


def test_launches_and_scratch_do_not_depend_on_the_indices(launches):
    assert launches["hot spread"] == launches["uniform spread"]


def test_the_window_grows_while_enough_threads_remain(launches):
    """It shows in the scratch, which holds 4 bytes for each window."""
    scratch = {busy: launches[f"uniform busy_threads={busy} spread"][1] for busy in (0, 15, 16)}
    assert scratch[16] == launches["uniform spread"][1]
    assert scratch[16] - scratch[15] == 4 * (16384 // 16 - 16384 // 32)
    assert scratch[16] - scratch[0] == 4 * (16384 // 16 - 16384 // 64)


def test_the_driver_draws_every_knob():
    knobs = re.findall(r'\{"(\w+)", &tuning', (CSRC / "cuda/tuning.h").read_text())
    assert re.findall(r'set\("(\w+)"', (Path(__file__).parent / "driver/main.cpp").read_text()) == knobs


def test_a_coalesced_gradient_waits_once(launches):
    assert launches["large spread_coalesced"][0].split().count("synchronize") == 1


def test_scratch_is_the_chunk_sums_and_a_few_words_an_entry(launches):
    entries, rows, row_bytes = 65536, 1000, 64
    chunk_sums = 2 * entries // 63 * row_bytes
    assert launches["large spread"][1] <= chunk_sums + 17 * entries + rows
    assert launches["uniform pool"][1] == launches["lines scatter"][1] == 0


def test_an_index_that_all_planes_share_is_sorted_once(launches):
    planes, entries = 50, 5000
    chunk_sums = 2 * entries // 63 * (planes + 3) * 4
    assert launches["planes scatter_add"][1] <= launches["plane scatter_add"][1] + 1.1 * chunk_sums


def test_too_many_indices_is_a_clear_error(launches):
    assert "at most 2147483647 indices" in launches["too_many spread"][0]


@pytest.fixture(scope="module")
def planted(slow_builds, tmp_path_factory):
    """One build that holds every bug, each switched on by $PLANTED_BUG. It also has another batch size."""
    folder = tmp_path_factory.mktemp("planted")
    kernels = shutil.copytree(CSRC / "cuda", folder / "cuda")
    for name, (file, right, wrong, _, _) in BUGS.items():
        text = (kernels / file).read_text()
        assert right in text, f"{file} no longer holds {right!r}"
        (kernels / file).write_text(text.replace(right, f'(planted == "{name}" ? ({wrong}) : ({right}))'))
    sources = emulator.library("planted", [], kernels=kernels).sources
    (folder / "all.cpp").write_text(
        "#include <cstdlib>\n#include <string_view>\n"
        'const std::string_view planted = getenv("PLANTED_BUG");\n'
        + "".join(f'#include "{source}"\n' for source in sources)
    )
    includes = [f"-I{path}" for path in (folder, CSRC, emulator.EMULATION)]
    command = [*toolchain.cxx(), *CXX_FLAGS, *emulator.FLAGS, *includes, "-DEMBEDLAB_BATCH=4", "-shared"]
    subprocess.run([*command, folder / "all.cpp", "-o", folder / "planted.so"], check=True)
    return folder / "planted.so"


@pytest.mark.parametrize(("group", "rounds"), [("rows", 20), ("picks", 60), ("long_runs", 2)])
def test_another_batch_size_has_the_same_bits(driver, planted, group, rounds):
    done = driver.run(group, rounds, planted)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(driver, planted, bug):
    *_, group, phrase = BUGS[bug]
    done = driver.run(group, ROUNDS[group], planted, bug)
    assert done.returncode == 1
    assert phrase in done.stdout, done.stdout + done.stderr
