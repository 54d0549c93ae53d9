"""gpu-check leaves no kernel out. If a test here fails, add a case to SMALL in suites/gpu_check/cases.py."""

import json
import re

import pytest

from embedlab.build.cache import CSRC
from tests.cuda.jobs import command
from tests.cuda.reach import backend_methods

CHECKS = ["cpu_bits", "launch", "graph", "side_stream"]  # `launch` is what compute-sanitizer watches
METHODS = {name for _, _, name, _ in backend_methods()}
SYNCHRONISING = {
    name for comment, _, name, _ in backend_methods() if re.search(r"May\W+synchronise", comment)
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reach")
    code, output = command(folder, "tests.cuda.reach", folder, gpus=2, host_kernels=True)
    assert code == 0, output
    return json.loads((folder / "reach.json").read_text())


def reached(outcomes, check, what="methods", word=""):
    own = [found for item, found in outcomes["sound"].items() if item.startswith(check) and word in item]
    return {name for found in own for name in found[what]}


def test_every_check_passes_on_a_sound_gpu(outcomes):
    assert {item: found["wrong"] for item, found in outcomes["sound"].items() if "wrong" in found} == {}
    assert all(found["methods"] for found in outcomes["sound"].values())


def test_every_comparison_fails_on_a_gpu_whose_bits_drift(outcomes):
    failed = {item.split()[0] for item, found in outcomes["faulty"].items() if "wrong" in found}
    assert failed == {"cpu_bits", "graph", "side_stream", "repeats", "second_gpu"}


def test_only_a_call_that_does_not_assert_is_reported(outcomes):
    expected = "embedding(ints(3), table) did not assert 'embedlab: index out of range', but gave: no error"
    assert outcomes["asserts"] == {"wrong": expected}


@pytest.mark.parametrize("check", CHECKS)
def test_it_launches_every_method_of_backend(outcomes, check):
    """A graph cannot capture a method that synchronises, so it must launch exactly the others."""
    assert reached(outcomes, check) == (METHODS - SYNCHRONISING if check == "graph" else METHODS)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_it_updates_and_adds_into_16_bit_tables(outcomes, check, dtype):
    assert {"update", "scatter_add"} <= reached(outcomes, check, word=f"-{dtype}-")


@pytest.mark.parametrize("check", CHECKS)
def test_it_launches_every_op_that_enable_replaces(outcomes, check):
    labels = set(re.findall(r'>\(\s*to,\s+"(\w+)"', (CSRC / "torch/ops.cpp").read_text()))
    assert reached(outcomes, check, "enabled") == labels != set()
