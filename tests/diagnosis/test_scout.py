"""Which of a script's later steps may be timed."""

import sys
from contextlib import closing
from functools import partial

import pytest

from suites.diagnosis import command
from suites.diagnosis.scout import scout
from suites.diagnosis.script import Script
from suites.diagnosis.turns import Window
from suites.diagnosis.worker import Job
from suites.diagnosis.workers import Workers

KNOWN, WANTED = 8, 60
EPOCHS = """
import json, logging, os, subprocess, sys, torch
from torch import nn
model = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
loader = torch.utils.data.DataLoader(torch.randint(50, (100,)), 4, shuffle=True, num_workers={loaders})
def upload():
    os.system("touch reached")
try:
    for epoch in range({epochs}):
        for batch in loader:
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            {each_step}
        {each_epoch}
finally:
    upload()
"""


@pytest.fixture(scope="module")
def workers():
    with closing(Workers.of_python(None, None, 300)) as workers:
        yield workers


@pytest.fixture
def scouted(workers, tmp_path):
    """Gives the sizes of the steps that were finished. An epoch has 25."""

    def scouted(each_epoch="", each_step="", epochs=9, loaders=0):
        text = EPOCHS.format(each_epoch=each_epoch, each_step=each_step, epochs=epochs, loaders=loaders)
        (path := tmp_path / "train.py").write_text(text.replace("touch ", f"touch {tmp_path}/"))
        (scratch := tmp_path / "scratch").mkdir()
        script = Script(command.parse([sys.executable, str(path)]), scratch=scratch, optimizers=1)
        sizes = workers.run(Job(script, partial(scout, KNOWN, WANTED)))
        assert not (tmp_path / "reached").exists()
        return sizes

    return scouted


@pytest.mark.parametrize(
    "each_epoch",
    ["", "print(f'{epoch}: {loss.item():.3f}')", "schedule.step()", "logging.warning('%s', float(loss))"],
)
@pytest.mark.parametrize("loaders", [0, 1])
def test_it_passes_a_plain_end_of_an_epoch(scouted, each_epoch, loaders):
    sizes = scouted(each_epoch, loaders=loaders)
    assert len(sizes) == WANTED and len(set(sizes)) == 1 and sizes[0] > 0


@pytest.mark.parametrize(
    "each_epoch",
    [
        "upload()",
        "os.system('touch reached')",
        "subprocess.run('touch reached', shell=True)",
        "torch.save(model.state_dict(), 'model.pt')",
        "model(torch.arange(50))",
        "input()",
        "sys.exit()",
        "1 / 0",
    ],
)
def test_it_halts_before_anything_else(scouted, each_epoch):
    assert len(scouted(each_epoch)) == 25


def test_it_halts_before_what_follows_the_last_step(scouted):
    assert len(scouted(epochs=2)) == 50


def test_it_stays_within_the_first_steps_of_a_script_that_has_a_profiler(scouted):
    assert len(scouted("upload()", "sys.setprofile(lambda *_: None)")) == KNOWN


@pytest.mark.parametrize(
    ("written", "remedied", "sizes", "expected"),
    [
        (10, 80, [7] * 100, (10, 80)),
        (10, 80, [7] * 45, (10, 40)),  # the scout was halted, and one step is left to weigh
        (50, 400, [7] * 45, (40, 40)),
        (10, 15, [7] * 100, (10, 10)),  # too close in speed to be worth other steps
        (10, 80, [100] * 24 + [1] * 76, (10, 21)),  # sorted by length
        (10, 80, [0] * 100, (10, 10)),  # no module says how large a step is
    ],
)
def test_a_faster_side_goes_on_only_over_steps_of_the_same_size(written, remedied, sizes, expected):
    assert Window.comparable(4, written, remedied, sizes) == tuple(Window(4, timed) for timed in expected)
