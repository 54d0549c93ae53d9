"""The registry's cases under pytest-benchmark. The runner's filters go in --cases:

pytest benchmarks/test_cases.py --cases="--suite gather --impl torch,embedlab" --benchmark-json=out.json
"""

import shlex
from argparse import ArgumentParser

import pytest
import torch

from suites import devices, plugins, registry, selection
from suites.errors import UsageError
from suites.measure import facts
from suites.trial import prepare

MUTATING_ROUNDS = 50


def pytest_generate_tests(metafunc):
    parser = ArgumentParser(prog="--cases", allow_abbrev=False, add_help=False)
    parser.error = _refuse
    selection.add_arguments(parser, preset="smoke")
    plugins.add_arguments(parser)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args(shlex.split(metafunc.config.getoption("--cases")))
    try:
        device = devices.resolve(args.device)[0]
        plugins.load(args.plugin)
        races = selection.select(args, device.type, device_bytes=device.capacity())
    except UsageError as error:
        _refuse(str(error))
    entries = [
        pytest.param(race.case, impl, device.name, id=f"{race.case.id}/{impl}")
        for race in races
        for impl in race.impls
    ]
    metafunc.parametrize(("case", "impl", "device"), entries)


def _refuse(message):
    pytest.fail(f"--cases: {message}", pytrace=False)


def test_case(benchmark, case, impl, device):
    devices.get(device).open()
    facts.use_full_precision()
    try:
        trial = prepare(case, impl, device)
        found = facts.facts(trial)
    except Exception as error:
        found = facts.failure(error, registry.is_ours(impl))
    if found["status"] != "ok":  # nothing is timed before it is checked
        ours_failed = registry.is_ours(impl) and found["status"] not in ("skipped", "out_of_memory")
        (pytest.fail if ours_failed else pytest.skip)(f"{found['status']}: {found['reason']}")
    benchmark.group = case.id
    benchmark.extra_info.update(
        case.columns(), impl=impl, device=device, threads=torch.get_num_threads(), **found
    )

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
