import shlex
from itertools import product

import pytest

from suites.model.cases import PRESETS, SIZES
from suites.model.errors import UsageError
from suites.runner import session
from tests.suite.helpers import config, plan

OPS = ("embedding", "embedding_bag", "gather", "index_select", "index_add", "scatter_add", "aggregate")


def ids(*argv):
    return [task.case.id for task in plan(*argv)]


@pytest.mark.parametrize("shape", [[], ["--rows=100"]])
@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
@pytest.mark.parametrize("preset", [*SIZES, "gate"])
def test_every_preset_covers_the_ops_phases_and_index_dtypes(preset, device_type, shape):
    cases = [task.case for task in plan(f"--preset={preset}", *shape, device_type=device_type)]
    for op in ("embedding", "embedding_bag", "gather"):
        assert {case.phase for case in cases if case.suite == op} >= {
            "forward",
            "backward",
            "double_backward",
        }
        assert {case.index_dtype for case in cases if case.suite == op} == {"int32", "int64"}


@pytest.mark.parametrize("preset", PRESETS)
def test_an_id_names_one_case_even_as_a_substring(preset):
    cases = [task.case for task in plan(f"--preset={preset}")]
    everything = "\n".join(case.id for case in cases)
    assert all(everything.count(case.id) == 1 for case in cases)


def test_the_default_preset_has_each_target_in_both_dtypes():
    listed = ids()
    targets = [
        *(
            f"{op}/tiny-5/{options}step"
            for op, options in (("embedding", ""), ("embedding_bag", "mode=sum/"))
        ),
        *(f"embedding/scale-{axis}/backward" for axis in ("base", "hot-row", "10x-lookups", "10x-rows")),
        "embedding/gpt2/double_backward",
        "embedding/gpt2/max_norm=1.0/forward",
        "embedding/gpt2/sparse=coalesced/backward",
        "embedding_bag/recsys/mode=max/backward",
        "embedding_bag/recsys/mode=sum,padding_idx=0/forward",
        "gather/square/layout=dim0/backward",
    ]
    assert {f"{target}/{dtype}/int64" for target, dtype in product(targets, ("float32", "bfloat16"))} <= set(
        listed
    )


def test_shards_split_the_cases():
    shards = [
        [task.case.id for task in session.plan(config("--device=cpu", f"--shard={place}/3"), print)[1]]
        for place in (1, 2, 3)
    ]
    assert sorted(case for shard in shards for case in shard) == sorted(ids())
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_filters_combine():
    tasks = plan("--suite=gather", "-k", "dim1/backward", "--dtype=float16", "--impl=embedlab,torch")
    assert [(task.case.id, task.impls) for task in tasks] == [
        ("gather/square/layout=dim1/backward/float16/int64", ("torch", "embedlab"))
    ]


def test_peers_run_only_when_asked():
    def has_peers(*argv):
        return any("torch-compile" in task.impls for task in plan(*argv))

    assert not has_peers()
    assert has_peers("--peers") and has_peers("--preset=full") and has_peers("--impl=torch-compile")


def test_a_custom_shape_replaces_the_workloads():
    tasks = plan("--suite=embedding_bag", "--rows=9", "--dim=3", "--lookups=40", "--bag-size=5", "--zipf=1.2")
    (load,) = {task.case.workload for task in tasks}
    assert (load.rows, load.dim, load.lookups, load.bag_size, load.zipf) == (9, 3, 40, 5, 1.2)


def test_a_table_too_tall_for_int32_gets_no_int32_case():
    assert {task.case.index_dtype for task in plan("--suite=embedding", f"--rows={2**31}")} == {"int64"}


def test_a_workload_that_a_study_cuts_down_gets_a_name_of_its_own():
    sizes = {(task.case.workload.name, task.case.workload.lookups) for task in plan("--lookups=5000")}
    assert sizes == {("custom-100000x64-n5000", 5000), ("custom-100000x64-n5000-cut167", 167)}


def test_the_gate_adds_a_memory_bound_case_of_each_op_and_a_training_step_to_smoke():
    smoke, gate = set(ids("--preset=smoke")), plan("--preset=gate")
    added = [task.case for task in gate if task.case.id not in smoke]
    kept = f"--suite={','.join((*OPS, 'training_step'))}"
    assert smoke & {task.case.id for task in gate} == set(ids("--preset=smoke", kept))
    assert ids("--preset=gate", "--suite=max_norm") == ids("--preset=smoke", "--suite=max_norm")
    assert {case.suite for case in added} == {*OPS, "training_step"}
    assert all(case.workload.rows * case.workload.dim * 4 >= 64e6 for case in added)
    assert ids("--preset=gate", "--rows=100") == ids("--preset=smoke", "--rows=100", kept)


def test_a_seed_gives_one_survey_and_another_seed_a_fresh_one():
    first = ids("--preset=survey")
    assert first == ids("--preset=survey", "--seed=0")
    assert not set(first) & set(ids("--preset=survey", "--seed=1"))
    assert ids("--preset=survey", "--suite=gather") == [case for case in first if case.startswith("gather/")]


@pytest.mark.parametrize("seed", range(5))
def test_a_survey_spans_every_axis(seed):
    cases = [task.case for task in plan("--preset=survey", f"--seed={seed}")]
    assert {case.suite for case in cases} == {*OPS, "spelling", "training_step"}
    assert {case.options["layout"] for case in cases if case.suite == "gather"} == {
        *("rows", "dim0", "dim1", "top-k")
    }
    bags = [case.workload for case in cases if case.suite == "embedding_bag"]
    for axis, below, above in (
        ("rows", 40, 1e5),
        ("dim", 4, 500),
        ("lookups", 200, 2e4),
        ("bag_size", 2, 60),
    ):
        values = [getattr(load, axis) for load in bags]
        assert min(values) < below and max(values) > above
    assert {case.dtype for case in cases} == {"float32", "bfloat16", "float16"}
    assert max(case.workload.rows * case.workload.dim for case in cases) < 2**26 + 2**10


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--seed=1"], "--preset survey"), (["--preset=survey", "--dim=8"], "cannot go with --dim=8")],
)
def test_the_surveys_flags_go_only_with_each_other(flags, words):
    with pytest.raises(UsageError, match=words):
        plan(*flags)


def test_a_surveyed_case_reruns_with_its_seed():
    flags = "--preset=survey", "--seed=7"
    task = plan(*flags)[3]
    again = shlex.split(session._rerun_command(config(*flags), task))[3:]
    assert ids(*again) == [task.case.id]
