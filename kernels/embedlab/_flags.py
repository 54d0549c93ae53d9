"""The primitives' flags, read from csrc/torch/flags.h, whose kBags is `FLAGS["Bags"]`."""

import re
from pathlib import Path

HEADER = Path(__file__).with_name("csrc") / "torch/flags.h"
FLAGS = {name: 1 << int(bit) for name, bit in re.findall(r"k(\w+) = 1 << (\d+)", HEADER.read_text())}
