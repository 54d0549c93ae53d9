"""What does an unchanged graph network gain under `embedlab.enable()`?"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from suites.catalog.ops import ours, reference, stock
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import implementation, suite
from suites.catalog.studies.study import Study
from suites.inputs import seeded, workloads
from suites.model.cases import Case, Request


@suite("graph_network")
class GraphNetwork(Study):
    dtypes = ("float32", "float64")  # the reference does not model a rounding after every layer

    def cases(self, request: Request) -> Iterator[Case]:
        load = workloads.SMALL_GRAPH if request.preset == "smoke" else workloads.GRAPH
        yield Case(self.name, request.workload or load, "step")

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        load = case.workload
        features, targets = (
            seeded.values((load.rows, load.dim), case.dtype, device, name) for name in ("features", "targets")
        )
        layers = tuple(
            seeded.values((load.dim, load.dim), case.dtype, device, name) for name in ("first", "second")
        )
        for senders, receivers in seeded.edges(load):
            edges = (seeded.index_tensor(ends, case.index_dtype, device) for ends in (senders, receivers))
            yield Inputs(
                case, (*edges, features, targets, *layers), wrt=layers, columns=seeded.skew_columns(senders)
            )

    def reference(self, inputs: Inputs) -> list[Expected]:
        """The layers' gradients in closed form, with the mean over neighbours as a sparse matrix."""
        senders, receivers, features, targets, first, second = map(reference.host, inputs.args)
        nodes, width = features.shape
        shares = 1 / np.bincount(receivers)[receivers]
        mean = scipy.sparse.csr_array((shares, (receivers, senders)), shape=(nodes, nodes))
        hidden = np.maximum(mean @ (features @ first), 0)
        by_second = mean.T @ (mean @ (hidden @ second) - targets)
        by_first = mean.T @ (by_second @ second.T * (hidden > 0))
        # The products cancel, so errors scale with the largest entry.
        terms = nodes + 4 * (int(np.bincount(senders).max()) + width) + 16
        gradients = features.T @ by_first, hidden.T @ by_second
        sized = ((torch.from_numpy(each), float(abs(each).max())) for each in gradients)
        return [Expected(gradient, largest, terms, scale=largest) for gradient, largest in sized]

    def footprint(self, case: Case) -> int:
        return 4 * super().footprint(case) + self.host_footprint(case)

    def host_footprint(self, case: Case) -> int:
        load = case.workload
        return 64 * (load.rows * load.dim + load.lookups)


def loss(
    senders: Tensor, receivers: Tensor, features: Tensor, targets: Tensor, first: Tensor, second: Tensor
) -> Tensor:
    """Two layers, each a linear map and then a mean over the incoming edges, in stock's ops."""
    degrees = features.new_zeros(len(features)).index_add_(0, receivers, features.new_ones(len(receivers)))

    def mean(nodes: Tensor) -> Tensor:
        return (
            torch.zeros_like(nodes).index_add_(0, receivers, nodes[senders]) / degrees.clamp(min=1)[:, None]
        )

    return (
        torch.nn.functional.mse_loss(mean(mean(features @ first).relu() @ second), targets, reduction="sum")
        / 2
    )


implementation("torch", "graph_network")(loss)
implementation("torch-deterministic", "graph_network", context=stock.deterministic)(loss)
ours.register_enabled("graph_network", loss)  # stock's matmul takes part, so it promises no bits
