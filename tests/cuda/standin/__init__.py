"""GPUs made of CPU memory, so that tests can execute the suite's whole CUDA job. Its times mean nothing.

The emulated CUDA kernels serve our ops. Tensors refuse what a GPU's refuse, memory is limited and shared
between processes, and the device's clock advances by a made-up amount for each op.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "EMBEDLAB_TEST_STANDIN"
NAME = "Stand-in GPU (its times mean nothing)"
OP_S, BYTES_PER_S = 1e-5, 1e12  # what an op costs on the device's clock
STAGING_S = 0.005  # what a pageable copy costs the host
_ROOT = Path(__file__).resolve().parents[3]


@dataclass(frozen=True)
class Machine:
    gpus: int = 1
    memory_bytes: int = 2**28
    capability: tuple = (9, 0)
    exclusive: bool = False
    strangers: int = 0  # other processes on each GPU
    allocator: str = "native"
    start_error: str = ""  # a CUDA error that making a context raises
    host_kernels: bool = False  # whether our ops may run on host tensors too, as gpu-check's comparisons do

    def environment(self, folder):
        """The variables that put a process and its children on this machine. They share `folder`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "machine.json").write_text(json.dumps(asdict(self)))
        paths = [Path(__file__).with_name("site"), _ROOT, _ROOT / "kernels"]
        return {VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join(map(str, paths))}


def shared_folder():
    return Path(os.environ[VARIABLE])


def machine():
    return Machine(**json.loads((shared_folder() / "machine.json").read_text()))
