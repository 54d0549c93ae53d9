"""python -m tests.cuda.standin COMMAND...: runs the command on one stand-in GPU of 4 GiB."""

import os
import subprocess
import sys
import tempfile

from tests.cuda.standin import Machine

with tempfile.TemporaryDirectory() as folder:
    machine = Machine(memory_bytes=2**32, host_kernels=True)
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | machine.environment(folder)))
