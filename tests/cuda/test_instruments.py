"""The profiler and the floor on the stand-in GPU."""

from dashboard import report
from suites import profiling
from tests.cuda.jobs import TINY, command, run
from tests.dashboard.helpers import text_of

# After its session, the stand-in's profiler loses every kernel of the process.
PROFILING_PLUGIN = """
import suites, torch

@suites.implementation("mine", "embedding")
def mine(indices, weight):
    if not torch.autograd._profiler_enabled():
        torch.profiler.profile([torch.profiler.ProfilerActivity.CUDA])
    return torch.nn.functional.embedding(indices, weight)
"""


def test_later_profiles_keep_their_kernels_and_a_loss_is_flagged(tmp_path):
    (tmp_path / "plugin.py").write_text(PROFILING_PLUGIN)
    flags = ["--suite=embedding", "-k", "n200/forward/float32/int64", "--impl=torch,embedlab,mine"]
    rows, printed = run(tmp_path, *TINY, *flags, "--plugin=plugin.py", "--profile")
    for row in rows.itertuples():
        profile = profiling.read(tmp_path / "results" / row.profile_path)
        assert profile.on_gpu.empty == bool(profile.loss) == (row.impl == "mine")
    assert rows.set_index("impl").reason.dropna().to_dict() == {
        "mine": "the profiler lost 1 kernel of this call"
    }
    assert "Caution: 1 of 3 profiles lack kernels" in printed
    assert report.main([str(tmp_path / "results"), "--out", str(tmp_path / "report.html")]) == 0
    assert "The profile of mine is incomplete" in text_of(
        (tmp_path / "report.html").read_text(encoding="utf-8")
    )


# A cache that holds the last tensor that an op took. Any other tensor takes a second to fetch.
CACHED_FLOOR = """
from suites import devices
from suites.engine import floor
from suites.model.config import Settings
from tests.cuda.standin import runtime, tensors
import torch

run, cached = tensors._run, None

def with_a_cache(function, name, args, kwargs, device):
    global cached
    if name in ("sum", "fill_", "zero_", "copy_"):
        runtime.card(device).clock += args[0].data_ptr() != cached
        cached = args[0].data_ptr()
    return run(function, name, args, kwargs, device)

tensors._run, floor.LARGE = with_a_cache, 1
device, settings = devices.get("cuda:0"), Settings("cuda:0", 1, "system", "smoke", kernels=False)
device.open()
size = device.prepare_sweep(True)
at_start = floor.measure_bandwidth(device, settings)
sweeps = floor.Sweeps(device, settings, (500, 500))
sweeps.take_turn()
own = sweeps.bandwidth(at_start)
print(*(round(size / each) for each in vars(at_start).values()))
print(round(1000 / own.read_bytes_per_s), round(1000 / own.write_bytes_per_s))
"""


def test_the_floor_starts_from_a_cold_cache_as_the_cases_do(tmp_path):
    (tmp_path / "cached_floor.py").write_text(CACHED_FLOOR)
    code, output = command(tmp_path, "cached_floor", memory_bytes=2**22)
    assert (code, output.splitlines()[:2]) == (0, ["1 1 1", "1 1"]), output
