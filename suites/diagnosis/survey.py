"""A first look at the training as written: where its time goes, and which remedies apply to it."""

from dataclasses import dataclass

import pandas as pd
import torch

from suites.devices import allocator
from suites.diagnosis import shares
from suites.diagnosis.remedies import Remedy, remedies
from suites.diagnosis.script import Running, Script
from suites.diagnosis.subject import Subject
from suites.diagnosis.worker import Start
from suites.model.errors import UsageError
from suites.results import words
from suites.results.diagnoses import PARTS

_WARM_STEPS = 3  # the last is watched, to learn the tables
# It goes on to both. A DataLoader's head start takes some steps to use up.
_WATCHED_STEPS, _WATCHED_S = 4, 1.0


@dataclass(frozen=True)
class Survey:
    name: str
    machine: str
    device_type: str
    sites: pd.DataFrame
    step_s: float
    data_share: float | None  # None where no DataLoader ran
    remedies: list[Remedy]
    where: str | None
    script: Script | None  # as later runs are to start it


def survey(steps: int, builds_twice: bool, start: Start) -> Survey:
    """In a worker, eagerly. It takes no more than `steps`."""
    subject = _one_of_two(start) if builds_twice else start()
    subject.train(_WARM_STEPS - 1 - subject.taken)
    device = subject.device
    device.open()
    watched = shares.watch(subject.model, subject.run, device.synchronize)
    every: list[shares.Watched] = []
    spent_s = 0.0
    while subject.taken < steps and (len(every) < _WATCHED_STEPS or spent_s < _WATCHED_S):
        watched = shares.watch(subject.model, subject.run, device.synchronize, watched.tables)
        every.append(watched)
        spent_s += watched.step_s
    every = _without_a_stall(every)
    total_s = sum(each.step_s for each in every)
    waits = [each.seconds[shares.DATA] for each in every if shares.DATA in each.seconds]
    threads = words.count(torch.get_num_threads(), "thread")
    heap = "retained" if allocator.is_retained() else "system"
    return Survey(
        name=type(subject.model).__name__,
        machine=f"{device.model}, torch {torch.__version__}, {threads}, {heap} allocator",
        device_type=device.type,
        sites=_sites(every, total_s),
        step_s=total_s / len(every),
        data_share=sum(waits) / total_s if waits else None,
        remedies=list(remedies(subject.model, subject.optimizer, watched)),
        where=subject.where,
        script=subject.learned if isinstance(subject, Running) else None,
    )


def _one_of_two(start: Start) -> Subject:
    """The other is built first: were they one model, any step would train the user's own."""
    other, subject = start(), start()
    held = [{p.data_ptr() for p in each.parameters().values() if p.numel()} for each in (other, subject)]
    if held[0] & held[1]:
        raise UsageError("build() must make a new model on each call, but two calls share parameters")
    return subject


def _without_a_stall(every: list[shares.Watched]) -> list[shares.Watched]:
    """A step that outlasts all the others together would decide the shares alone.

    Waiting for data is no stall: a loader's workers deliver their batches in bursts.
    """
    if len(every) < 3:
        return every
    busy = [each.step_s - each.seconds.get(shares.DATA, 0) for each in every]
    half = sum(busy) / 2
    return [each for each, own in zip(every, busy, strict=True) if own <= half]


def _sites(every: list[shares.Watched], total_s: float) -> pd.DataFrame:
    """Means for a step."""
    records = [
        (*site, calls, *(watched.seconds[site, part] for part in PARTS))
        for watched in every
        for site, calls in watched.calls.items()
    ]
    times = [f"{part}_s" for part in PARTS]
    totals = pd.DataFrame(records, columns=["site", "op", "calls", *times]).groupby(["site", "op"]).sum()
    sites = (totals.astype(float) / len(every)).reset_index()
    sites["share"] = sites[times].sum(axis=1) * len(every) / total_s
    return sites.sort_values("share", ascending=False, ignore_index=True)
