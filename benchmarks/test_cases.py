"""The registry's cases under pytest-benchmark. The runner's filters go in --cases:

pytest benchmarks/test_cases.py --cases="--suite gather --impl torch,embedlab" --benchmark-json=out.json
"""

import shlex

import pytest
import torch

from suites import devices
from suites.catalog import registry, selection
from suites.cli import arguments
from suites.engine.trial import prepare
from suites.engine.worker import Worker
from suites.model.cases import Task
from suites.model.config import Selection, Settings
from suites.model.errors import UsageError
from suites.model.measurement import FAILURES

MUTATING_ROUNDS = 50


def pytest_generate_tests(metafunc):
    parser = arguments.parser(Selection, prog="--cases", add_help=False)
    parser.error = _refuse
    parser.add_argument("--device")
    asked = Selection(
        **vars(parser.parse_args(["--preset=smoke", *shlex.split(metafunc.config.getoption("--cases"))]))
    )
    try:
        device = devices.resolve(asked.device)[0]
        tasks = selection.select(asked, device.type, device.memory_bytes)
    except UsageError as error:
        _refuse(str(error))
    entries = [
        pytest.param(task.case, impl, device.name, id=f"{task.case.id}/{impl}")
        for task in tasks
        for impl in task.impls
    ]
    metafunc.parametrize(("case", "impl", "device"), entries)


def _refuse(message):
    pytest.fail(f"--cases: {message}", pytrace=False)


def test_case(benchmark, case, impl, device):
    ours, threads = registry.IMPLEMENTATIONS[case.suite][impl].ours, torch.get_num_threads()
    found = Worker(Settings(device, threads, "system", "smoke", kernels=ours)).check(Task(case, (impl,)))[
        impl
    ]
    if not found.measured:  # nothing is timed before it is checked
        (pytest.fail if ours and found.status in FAILURES else pytest.skip)(f"{found.status}: {found.reason}")
    trial = prepare(case, impl, device)
    benchmark.group = case.id
    benchmark.extra_info.update(registry.row(case, impl, found), device=device, threads=threads)

    def run():
        trial.run()
        trial.synchronize()

    def reset():
        trial.reset()
        trial.synchronize()

    with trial.context():
        if trial.mutates:
            benchmark.pedantic(run, setup=reset, rounds=MUTATING_ROUNDS)
        else:
            benchmark(run)
