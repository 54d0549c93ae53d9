"""`embedlab diagnose -- python train.py`, on scripts that know nothing of it."""

import sys

import pytest

from suites.cli import diagnose as cli
from suites.diagnosis import remedies, session, turns
from suites.diagnosis.workers import Workers
from suites.results import diagnoses
from tests.optional import require
from tests.suite.helpers import ROOT

OURS = "coalesced gradients with embedlab.optim"
SMALL = [ROOT / "examples/train_ratings.py", "--users=500", "--films=300", "--ratings=512", "--batch=32"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Each takes seconds to import torch, so the tests share them, and their folder."""
    folder = tmp_path_factory.mktemp("scripts")
    workers = Workers.of_python(None, None, 300)
    close, workers.close = workers.close, lambda: None
    yield folder, workers
    close()


@pytest.fixture
def diagnose(servers, monkeypatch, capsys, tmp_path):
    """Gives the exit code, all that was printed, and the stored report."""
    folder, workers = servers
    monkeypatch.chdir(folder)
    monkeypatch.setattr(
        Workers, "of_python", lambda *given: (vars(workers).update(timeout_s=given[2]), workers)[1]
    )

    def diagnose(*command, text=None, flags=()):
        if text is not None:
            (folder / "train.py").write_text(text)
        words = [f"--out={tmp_path}", *flags, "--", sys.executable, *map(str, command or ["train.py"])]
        code, printed = cli.main(words), capsys.readouterr()
        stored = diagnoses.list_diagnoses(tmp_path)
        return code, " ".join((printed.err + printed.out).split()), stored and diagnoses.read(stored[-1])

    return diagnose


def test_an_argparse_script_with_a_dataloader_runs_unchanged_and_keeps_its_checkpoint(diagnose, tmp_path):
    (checkpoint := tmp_path / "best.pt").write_text("a week of training")
    code, printed, report = diagnose(*SMALL, f"--save={checkpoint}")
    rows = report.rows.set_index("remedy")
    assert code == 0 and printed.startswith("This starts the script several times")
    assert set(rows.status[["torch's fused optimizer", "embedlab.enable()", OURS]]) == {"ok"}
    assert (rows.pairs.dropna() == 2).all() and rows.peak_bytes[OURS] < rows.peak_bytes["as written"]
    assert set(report.sites.site) == {"users", "films"} and (report.sites.update_s > 0).all()
    assert 0 < report.data_share < 1 - report.lookup_share
    assert report.reproducible and report.needs_seed and "only because the diagnosis seeds it" in printed
    assert len(report.digests) == 21 and "parameter users.weight" in report.digests[20]
    assert checkpoint.read_text() == "a week of training"


LOOP = """
import os, sys, time, torch
from torch import nn
torch.manual_seed(1)
model = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [torch.randint(50, (8,)) for _ in range(int(os.environ.get("BATCHES", 1000)))]
{setup}
try:
    for step, batch in enumerate(batches, 1):
        loss = model(batch).square().mean()
        {line}
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
finally:
    open("ended", "w").close()
"""
LINE = LOOP.splitlines().index("        {line}") + 1


def loop(line="", setup=""):
    return LOOP.format(line=line, setup=setup)


def test_noise_from_step_11_is_traced_to_that_step_and_line(diagnose, untimed, plant, servers):
    plant()
    code, printed, report = diagnose(
        "-u", "-m", "train", text=loop("if step > 10: loss = loss * (1 + time.time() % 1)")
    )
    assert (code, report.divergence.step, report.divergence.line) == (0, 11, f"train.py:{LINE}")
    assert f"The first difference is in step 11: aten::mul.Tensor at train.py:{LINE}." in printed
    assert not (servers[0] / "ended").exists()


def test_the_order_of_a_set_shows_as_it_would_between_two_starts(diagnose, untimed, plant):
    plant()
    setup = "batches[4] = torch.tensor([int(word) for word in {str(n) for n in range(50)}][:8])"
    found = diagnose(text=loop(setup=setup))[2].divergence
    assert (found.op, found.line, found.other_inputs) == ("torch.tensor", f"train.py:{LINE - 4}", True)


def test_a_slow_loader_with_workers_gets_its_share(diagnose, untimed, plant):
    plant()
    collate = "lambda rows: (time.sleep(0.4), rows[0])[1]"
    setup = f"batches = torch.utils.data.DataLoader(batches, num_workers=1, collate_fn={collate})"
    report = diagnose(text=loop(setup=setup), flags=["--steps=8"])[2]
    assert report.data_share > 0.5 and report.reproducible and report.needs_seed is False


SAVING = """
import contextlib, io, numpy, shutil, tarfile
from pathlib import Path
os.chdir(os.path.dirname(__file__))
assert not Path("out/new").exists(), "it would resume from an earlier run"
def save(step):
    os.replace("out/last.pt", "out/last.bak")
    torch.save(model.state_dict(), "out/last.pt")
    os.makedirs("out/new", exist_ok=True)
    torch.save(model.state_dict(), f=f"out/new/{step}.tmp")
    os.rename(f"out/new/{step}.tmp", f"out/new/{step}.pt")
    shutil.copy2(f"out/new/{step}.pt", "out/best.pt")
    shutil.move(shutil.copy(f"out/new/{step}.pt", "out/spare"), "out/best.pt")
    with open("out/opened.pt", "wb") as file:
        torch.save(model.state_dict(), file)
    Path("out/link").write_text("through a link")
    Path("out/link").unlink()
    Path("out/link").symlink_to("best.pt")
    print(step, file=open("out/log", "a"))
    os.close(os.open("out/log", os.O_WRONLY | os.O_TRUNC))
    shutil.rmtree("out/old")
    os.mkdir("out/old")
    os.rename("out/old", "out/older")
    os.makedirs("out/old")
    numpy.savetxt("out/log", [step])
    assert numpy.loadtxt("out/log") == step
    tarfile.open("out/opened.pt", "w").close()
    Path("out/.cache/model.pt").touch()
    torch.save(step, "out/.cache/model.pt")
    os.remove("out/best.pt")
    open("out/best.pt", "x").close()
    os.link("out/last.pt", f"out/twin{step}")
    torch.save(step, f"out/twin{step}")
    with contextlib.suppress(PermissionError):
        io.FileIO("out/log", "w")
Path("download").write_text("made before the first step")
"""


def test_no_way_of_saving_changes_a_file_or_leaves_one(diagnose, untimed, plant, servers):
    def contents():
        return {path: path.is_file() and (path.is_symlink(), path.read_text()) for path in out.rglob("*")}

    out = servers[0] / "out"
    (out / "old/deep").mkdir(parents=True)
    (out / ".cache").mkdir()
    for name in ("last.pt", "best.pt", "opened.pt", "log", "old/deep/model.pt", ".cache/model.pt"):
        (out / name).write_text(name)
    (out / "link").symlink_to("last.pt")
    before = contents()
    plant(remedies.Remedy("exits", ("import os", "os._exit(3)")), remedies.ENABLE)
    code, printed, report = diagnose(text=loop("if step > 1: save(step)", SAVING), flags=["--steps=6"])
    assert code == 0, printed
    assert list(report.rows.status) == ["ok", "crashed", "ok"]
    assert contents() == before and (servers[0] / "download").exists()


def test_a_second_phase_with_its_own_optimizer_counts_its_steps(diagnose, untimed, plant):
    plant()
    line = "assert step < 12; optimizer = torch.optim.Adam(model.parameters()) if step == 4 else optimizer"
    assert diagnose(text=loop(line), flags=["--steps=8"])[0] == 0


def test_a_remedy_outlasts_the_loading_of_a_checkpoint(diagnose, untimed, plant):
    plant(remedies.Remedy("faster", ("optimizer.param_groups[0]['lr'] = 0.5",)))
    groups = "[optimizer.defaults | {'params': [0, 1, 2]}]"
    setup = f"optimizer.load_state_dict(dict(state={{}}, param_groups={groups}))"
    _, printed, report = diagnose(text=loop(setup=setup), flags=["--steps=6"])
    assert report.outcomes[1].status == "wrong" and "after the script loaded the optimizer's state" in printed


@pytest.mark.parametrize(("flags", "last"), [([], 39), (["--steps=20"], 19)])
def test_a_fast_step_is_timed_up_to_the_end_of_the_script_or_of_the_steps_given(
    diagnose, plant, monkeypatch, servers, flags, last
):
    monkeypatch.setattr(turns, "CONFIRMATION", turns.Effort(3, 3, 0, timed_s=0.4))
    monkeypatch.setattr(diagnoses.Diagnosis, "lookups_matter", True)
    plant(remedies.Remedy("awake", ("model.pause = 0",)))
    line = f"time.sleep(getattr(model, 'pause', 0.1) + 0.2 * (step == 30)); assert step <= {last + 1}"
    _, printed, report = diagnose(text=loop(line, "del batches[40:]"), flags=flags)
    assert f"and steps 4 to {last} with the advice" in printed and not (servers[0] / "ended").exists()
    assert last < 30 or report.advised.time_s > 0.2 / 36  # a rare cost counts


SEVERAL = """
import torch
from torch import nn
users, head, scale = nn.Embedding(50, 4), nn.LazyLinear(1), torch.ones(1, requires_grad=True)
dropped = torch.optim.SGD(users.parameters())
del dropped
optimizers = [torch.optim.SGD(users.parameters(), 0.1), torch.optim.Adam([*head.parameters(), scale])]
for step in range(1, 100):
    def closure():
        users.zero_grad()
        loss = (head(users(torch.randint(50, (8,)))) * scale).square().mean()
        loss.backward()
        return loss
    optimizers[0].step(closure)
    optimizers[1].step()
    optimizers[1].zero_grad()
    assert step <= 6, "it took more steps than it said"
"""


def test_several_modules_and_optimizers_and_a_closure_make_one_step(diagnose, untimed):
    code, _, report = diagnose(text=SEVERAL, flags=["--steps=6"])
    (site,) = report.sites.to_dict("records")
    assert (code, site["calls"], report.reproducible) == (0, 1, True) and site["update_s"] > 0
    assert report.rows.set_index("remedy").status["embedlab.enable()"] == "ok"
    assert {"parameter 0.weight", "parameter 1.bias", "parameter 2.tensor 1"} <= report.digests[6].keys()


TRAINER = """
import torch, transformers
config = transformers.BertConfig(
    vocab_size=2000, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)
data = [{"input_ids": torch.randint(2000, (8,)), "labels": row % 2} for row in range(400)]
arguments = transformers.TrainingArguments(
    "trained", gradient_accumulation_steps=2, save_steps=3, save_total_limit=1
)
model = transformers.BertForSequenceClassification(config)
trainer = transformers.Trainer(model, arguments, train_dataset=data)
trainer.train()
trainer.save_model()
"""


def test_a_tiny_model_under_the_trainer_of_transformers(diagnose, untimed, monkeypatch, servers):
    require("transformers"), require("accelerate")
    every = session._Session._worth_trying
    monkeypatch.setattr(session._Session, "_worth_trying", lambda self: every(self)[-1:])
    (kept := servers[0] / "trained/checkpoint-1/model.safetensors").parent.mkdir(parents=True)
    kept.write_text("kept")
    code, printed, report = diagnose(text=TRAINER, flags=["--steps=8"])
    sites = report.sites.set_index("site")
    assert (code, report.reproducible, sites.calls["bert.embeddings.word_embeddings"]) == (0, True, 2)
    assert (
        report.advised.remedy.startswith(OURS) and "`model` is the BertForSequenceClassification" in printed
    )
    assert "from steps 3 to 6 of the script as written, and steps 3 to 6 with the advice" in printed
    assert report.data_share > 0 and sorted(kept.parents[1].rglob("*")) == [kept.parent, kept]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("print('all done')", ["without calling step() of a torch.optim.Optimizer", "all done"]),
        (
            loop("assert step < 9, 'too far'"),
            [f'train.py", line {LINE}, in <module>', "AssertionError: too far"],
        ),
        (loop(setup="del batches[12:]"), ["ended after 12 optimizer steps. Pass --steps 12"]),
        (loop(setup="del batches[1:]"), ["ended after 1 optimizer step, and at least 6"]),
        (
            "import argparse\nargparse.ArgumentParser().error('no --data')",
            ["exited with code 2", "no --data"],
        ),
        ("import sys\nsys.exit('no data')", ["exited with code 1", "no data"]),
        ("def (", ["SyntaxError"]),
        (
            loop("import ctypes, resource; resource.setrlimit(4, (0, 0)); ctypes.string_at(0)"),
            ["SIGSEGV", f"line {LINE}"],
        ),
        ("import torch.multiprocessing as mp\nmp.spawn(print, nprocs=2)", ["Diagnose one rank"]),
        ("import torch\ntorch.distributed.init_process_group(world_size=2)", ["Diagnose one rank"]),
    ],
)
def test_a_script_that_cannot_be_diagnosed_says_why(diagnose, text, phrases):
    code, printed, _ = diagnose(text=text)
    assert code == 2 and all(phrase in printed for phrase in phrases), printed
    assert "suites/diagnosis" not in printed or "SIGSEGV" in printed


def test_a_script_that_never_steps_is_ended(diagnose):
    code, printed, _ = diagnose(text="while True: pass", flags=["--timeout=1"])
    assert code == 2 and "no optimizer step in 1 s" in printed


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("", "name the command"),
        ("-- torchrun --nproc-per-node 2 train.py", "Diagnose one rank"),
        ("-- accelerate launch train.py", "Diagnose one rank"),
        ("-- python -m torch.distributed.run train.py", "Diagnose one rank"),
        ("-- bash train.sh", "must start with python"),
        ("-- SEED=1 python train.py", "put SEED=1 before"),
        ("-- /nowhere/python train.py", "no such program"),
        (f"-- {sys.executable} -c pass", "followed by a script"),
        (f"{sys.executable} nothing.py", "nothing.py: no such file"),
        (f"--steps 5 -- {sys.executable} -m train", "at least 6 steps"),
    ],
)
def test_a_command_is_refused_before_it_runs(command, phrase, capsys):
    assert cli.main(command.split()) == 2
    assert phrase in capsys.readouterr().err
