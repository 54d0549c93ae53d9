from itertools import product

import pytest

from suites.cases import PRESETS
from suites.runner import flags, session


def plan(*argv, device_type="cpu"):
    return session.plan(flags.parser().parse_args(argv), device_type)


def ids(*argv):
    return [race.case.id for race in plan(*argv)]


@pytest.mark.parametrize("shape", [[], ["--rows=100"]])
@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_covers_the_ops_phases_and_index_dtypes(preset, device_type, shape):
    cases = [race.case for race in plan(f"--preset={preset}", *shape, device_type=device_type)]
    for op in ("embedding", "embedding_bag", "gather"):
        assert {case.phase for case in cases if case.suite == op} >= {
            "forward",
            "backward",
            "double_backward",
        }
        assert {case.index_dtype for case in cases if case.suite == op} == {"int32", "int64"}


@pytest.mark.parametrize("preset", PRESETS)
def test_an_id_names_one_case_even_as_a_substring(preset):
    cases = [race.case for race in plan(f"--preset={preset}")]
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
    shards = [ids(f"--shard={place}/3") for place in (1, 2, 3)]
    assert sorted(case for shard in shards for case in shard) == sorted(ids())
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_filters_combine():
    races = plan("--suite=gather", "-k", "dim1/backward", "--dtype=float16", "--impl=embedlab,torch")
    assert [(race.case.id, race.impls) for race in races] == [
        ("gather/square/layout=dim1/backward/float16/int64", ("torch", "embedlab"))
    ]


def test_peers_run_only_when_asked():
    def has_peers(*argv):
        return any("torch-compile" in race.impls for race in plan(*argv))

    assert not has_peers()
    assert has_peers("--peers") and has_peers("--preset=full") and has_peers("--impl=torch-compile")


def test_a_custom_shape_replaces_the_workloads():
    races = plan("--suite=embedding_bag", "--rows=9", "--dim=3", "--lookups=40", "--bag-size=5", "--zipf=1.2")
    (load,) = {race.case.workload for race in races}
    assert (load.rows, load.dim, load.lookups, load.bag_size, load.zipf) == (9, 3, 40, 5, 1.2)


def test_a_table_too_tall_for_int32_gets_no_int32_case():
    assert {race.case.index_dtype for race in plan("--suite=embedding", f"--rows={2**31}")} == {"int64"}
