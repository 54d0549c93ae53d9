import numpy as np
import pytest
import torch

from suites.catalog import registry
from suites.engine import bits
from suites.engine.trial import make_batches, prepare
from suites.inputs import seeded, workloads
from suites.model.cases import Case, Lookups, Workload

registry.load()


def test_inputs_keep_their_bits():
    """Digests compare across machines and versions only for as long as this holds."""
    case = Case("embedding_bag", workloads.SMALL, "backward", "bfloat16", options={"mode": "sum"})
    assert bits.input_digest(make_batches(case, "cpu")[0]) == "529d2ae64dcdf73ee6166f69e00778ba"


def test_a_sum_of_the_values_depends_on_its_order():
    values = seeded.values((64, 100), "float32", "cpu", "any").numpy()
    assert (values.cumsum(axis=0)[-1] != values[::-1].cumsum(axis=0)[-1]).mean() > 0.5


@pytest.mark.parametrize("exponent", [0.5, 1.0, 1.15])
def test_zipf_follows_its_law_in_head_and_tail(exponent):
    rows = 1_000_000
    ranks = seeded._zipf_ranks(seeded.uniform(200_000, "any"), rows, exponent)
    law = np.cumsum(np.arange(1.0, rows + 1) ** -exponent)
    for rank in (0, 100, 65_535, 300_000, rows - 1):
        assert (ranks <= rank).mean() == pytest.approx(law[rank] / law[-1], abs=0.005)


@pytest.mark.parametrize("rows", [1, 2, 6, 1000])
def test_every_row_can_be_drawn(rows):
    assert set(seeded.draw(Workload("w", rows, 1, 1), 50_000, rows, "any")) == set(range(rows))


def test_a_trace_is_cut_into_windows_that_keep_its_bags():
    trace = Lookups(np.arange(9), np.array([0, 0, 3, 6]), np.arange(9.0))
    batches = list(seeded.lookups(Workload("w", 9, 1, 4, trace=trace)))
    assert [batch.indices.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [batch.offsets.tolist() for batch in batches] == [[0, 0, 3], [0, 2]]
    assert batches[1].weights.tolist() == [4, 5, 6, 7]


def test_batches_take_turns():
    trial = prepare(Case("embedding", workloads.SMALL, "forward"), "torch", "cpu")
    digests = [bits.digest([trial.run()]) for _ in range(8)]
    assert len(set(digests)) == 4 and digests[:4] == digests[4:]


def test_max_norm_has_rows_to_rescale_on_every_call():
    trial = prepare(Case("embedding", workloads.SMALL, "forward", options={"max_norm": 1.0}), "torch", "cpu")
    indices, table = trial.inputs.args
    trial.run()
    assert table[indices].norm(dim=1).max() < 1.001
    trial.reset()
    assert table[indices].norm(dim=1).min() > 1


def test_a_prepared_backward_keeps_its_graph_but_not_a_large_output():
    trial = prepare(
        Case("gather", Workload("w", 2048, 1024, 1), "backward", options={"layout": "dim1"}), "torch", "cpu"
    )
    assert trial.works[0].args[0].untyped_storage().nbytes() == 4
    _, axis, index = trial.inputs.args
    assert torch.equal(
        trial.result()[0], torch.zeros(2048, 1024).scatter_add_(axis, index, trial.inputs.upstream)
    )


def test_a_step_has_successive_calls_and_each_call_a_batch_for_each_table():
    traced = Workload("traced", 30, 4, 2, trace=Lookups(np.arange(15)))
    load = Workload.of_tables(
        "three", [Workload("a", 1000, 8, 50), Workload("b", 1000, 2, 50), traced], calls=3
    )
    assert (load.rows, load.dim, load.lookups) == (2030, 8, 102)
    steps = list(seeded.steps(load))  # the trace has seven batches, so two whole steps
    assert [[call[2].indices[0] for call in step] for step in steps] == [[0, 2, 4], [6, 8, 10]]
    assert len({batch.indices.tobytes() for step in steps for call in step for batch in call[:2]}) == 12
